#include <map>
#include <nlohmann/json.hpp>

#include "doctor/report.h"
#include "unspool/version.h"

namespace unspool::doctor {
namespace {

using Json = nlohmann::ordered_json;

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json or_null(Version version) { return version.known() ? Json(version.text()) : Json(); }

template <class Items, class Convert>
Json array_of(const Items& items, Convert convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

Json driver_json(const Driver& driver) {
  return {{"library", or_null(driver.library)},
          {"load_error", or_null(driver.load_error)},
          {"kernel_module", or_null(driver.kernel.module_version)},
          {"pci_card_modules", driver.kernel.card_modules},
          {"cuda", or_null(driver.cuda)},
          {"status", driver.status},
          {"status_text", or_null(driver.status_text)},
          {"visible_devices", driver.visible_devices ? Json(*driver.visible_devices) : Json()}};
}

Json card_json(const Card& card) {
  return {{"name", or_null(card.name)},
          {"capability", dotted(card.capability)},
          {"memory_bytes", card.memory > 0 ? Json(card.memory) : Json()}};
}

Json self_test_json(const SelfTest& test) {
  const auto check_json = [](const SelfCheck& check) -> Json {
    return {{"name", check.name},
            {"passed", check.passed()},
            {"largest_error", check.largest_error},
            {"failure", or_null(check.failure)}};
  };
  const auto tier_json = [&](const TierTest& tier) -> Json {
    return {{"tier", tier.tier},
            {"dtypes", tier.dtypes},
            {"obstacle", or_null(tier.obstacle)},
            {"checks", array_of(tier.checks, check_json)}};
  };
  return {{"obstacle", or_null(test.obstacle)}, {"tiers", array_of(test.tiers, tier_json)}};
}

Json codes_json(const std::vector<Fatbin>& fatbins) {
  struct Count {
    int all = 0;
    int in_data = 0;
  };
  std::map<Code, Count> counts;
  for (const Fatbin& fatbin : fatbins) {
    for (const Code& code : fatbin.codes) {
      ++counts[code].all;
      if (fatbin.in_data) ++counts[code].in_data;
    }
  }
  return array_of(counts, [](const auto& entry) -> Json {
    return {{"target", entry.first.name()},
            {"ptx_version", or_null(entry.first.ptx)},
            {"count", entry.second.all},
            {"in_data", entry.second.in_data}};
  });
}

void add_installation(const Installation& installation, const std::vector<Card>& cards, Json& json) {
  for (std::size_t i = 0; i < cards.size(); ++i) json["gpus"][i].update(self_test_json(installation.gpus[i]));
  json["cpu"] = self_test_json(installation.cpu);
  json["build"] = {{"targets", or_null(installation.targets)}, {"code", codes_json(installation.fatbins)}};
  json["toolkits"] = array_of(installation.toolkits, [&](const Toolkit& toolkit) -> Json {
    const CapabilityRange range = targets_of(toolkit.version);
    return {{"nvcc", toolkit.nvcc.string()},
            {"version", toolkit.version.text()},
            {"on_path", toolkit.is_default},
            {"oldest_target", dotted(range.oldest)},
            {"newest_target", dotted(range.newest)},
            {"can_target", array_of(cards, [&](const Card& card) { return card.capability >= range.oldest; })}};
  });
}

Json library_json(const CudaLibrary& library) {
  const LoadedLibrary& loaded = library.loaded;
  return {{"name", loaded.name},
          {"needed_by", or_null(loaded.needed_by)},
          {"path", or_null(loaded.path.string())},
          {"found_by", or_null(loaded.found_by)},
          {"version", or_null(library.version)},
          {"toolkit", or_null(library.toolkit)}};
}

Json file_json(const FileReport& file, const std::vector<Card>& cards) {
  if (!file.error.empty()) return {{"path", file.path}, {"error", file.error}};
  const auto fit_json = [&](const Card& card) -> Json {
    const Fit fit = fit_of(file.code.fatbins, card.capability);
    return {{"capability", dotted(card.capability)},
            {"as_machine_code", fit.as_machine_code},
            {"as_ptx", fit.as_ptx},
            {"without_code", fit.without_code},
            {"needs_cuda", or_null(driver_needed(file, card.capability))}};
  };
  return {{"path", file.path},
          {"format", file.code.format},
          {"fatbins", file.code.fatbins.size()},
          {"code", codes_json(file.code.fatbins)},
          {"gpus", array_of(cards, fit_json)},
          {"libraries", array_of(file.libraries, library_json)}};
}

Json problem_json(const Problem& problem) {
  return {{"severity", problem.severity == Problem::Severity::kWarning ? "warning" : "error"},
          {"kind", problem.kind},
          {"what", problem.what},
          {"fix", problem.fix}};
}

}  // namespace

std::string to_json(const Report& report, const Verdict& verdict) {
  Json json{{"version", version()},
            {"driver", report.driver ? driver_json(*report.driver) : Json()},
            {"gpus", array_of(report.cards, card_json)}};
  if (report.installation) {
    add_installation(*report.installation, report.cards, json);
  } else {
    json["files"] = array_of(report.files, [&](const FileReport& file) { return file_json(file, report.cards); });
  }
  json["problems"] = array_of(verdict.problems, problem_json);
  json["verdict"] = verdict.summary;
  json["status"] = verdict.status;
  return json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + '\n';
}

}  // namespace unspool::doctor
