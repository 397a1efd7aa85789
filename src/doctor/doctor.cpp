#include "doctor/doctor.h"

#include <dlfcn.h>
#include <link.h>

#include "base/mapped_file.h"
#include "doctor/report.h"

namespace unspool::doctor {
namespace {

FileReport examine_file(const std::string& path, const std::vector<Card>& cards) {
  FileReport report{.path = path};
  std::string prefix;  // A file that does not open is named by its error.
  try {
    const MappedFile file(path);
    prefix = path + ": ";
    const Bytes bytes(file.text());
    report.code = read_device_code(bytes);
    std::vector<int> capabilities;
    capabilities.reserve(cards.size());
    for (const Card& card : cards) capabilities.push_back(card.capability);
    if (ElfFile::has_magic(bytes)) report.libraries = find_cuda_libraries(path, capabilities);
  } catch (const InputError& error) {
    report.error = prefix + error.what();
  }
  return report;
}

/// The program itself, or the library that it links to, as the Python package's does.
std::string file_with_the_engine() {
  Dl_info symbol;
  link_map* file = nullptr;
  dladdr1(reinterpret_cast<void*>(&gpu_targets), &symbol, reinterpret_cast<void**>(&file), RTLD_DL_LINKMAP);
  return file != nullptr && *file->l_name != '\0' ? file->l_name : "/proc/self/exe";
}

Installation examine_installation(std::size_t cards) {
  Installation installation{.targets = gpu_targets(),
                            .fatbins = examine_file(file_with_the_engine(), {}).code.fatbins,
                            .toolkits = find_toolkits(),
                            .cpu = self_test_cpu()};
  for (std::size_t gpu = 0; gpu < cards; ++gpu) installation.gpus.push_back(self_test_gpu(static_cast<int>(gpu)));
  return installation;
}

}  // namespace

Outcome examine(const Options& options) {
  Report report;
  if (options.gpu) {
    report.cards = {{.capability = parse_capability(*options.gpu)}};
    if (options.files.empty()) refuse_param("gpu", "--gpu needs a FILE to judge, which may be unspool itself");
  } else {
    report.cards = report.driver.emplace(probe_driver()).cards;
  }
  if (options.files.empty()) report.installation = examine_installation(report.cards.size());
  for (const std::string& path : options.files) report.files.push_back(examine_file(path, report.cards));

  const Verdict verdict = judge(report);
  Outcome outcome{options.json ? to_json(report, verdict) : to_text(report, verdict), verdict.status};
  for (const FileReport& file : report.files) {
    if (!file.error.empty()) outcome.unreadable.push_back(file.error);
  }
  return outcome;
}

}  // namespace unspool::doctor
