#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/byte_size.h"
#include "doctor/report.h"
#include "unspool/version.h"

namespace unspool::doctor {
namespace {

class Page {
 public:
  void heading(std::string_view title) {
    if (!text_.empty()) text_ += '\n';
    line(std::string(title));
  }

  void row(std::string_view label, std::string_view value) { line(fmt::format("  {:<15} {}", label, value)); }

  /// Names come from other people's files, and must not drive the terminal.
  void line(std::string text) {
    std::ranges::replace_if(
        text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
    text_ += text + '\n';
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

void add_driver(const Driver& driver, Page& page) {
  page.heading("Driver");
  page.row("library", driver.library.empty() ? "none: " + driver.load_error : driver.library);
  page.row("kernel module", driver.kernel.module_version.empty() ? "none found" : driver.kernel.module_version);
  if (driver.cuda.known()) page.row("supports", "CUDA " + driver.cuda.text());
  if (driver.status != 0) page.row("error", fmt::format("{} {}", driver.status, driver.status_text));
  if (driver.visible_devices) page.row("limited by", "CUDA_VISIBLE_DEVICES=" + *driver.visible_devices);
}

void add_self_test(const SelfTest& test, Page& page) {
  if (!test.obstacle.empty()) page.row("not usable", test.obstacle);
  for (const TierTest& tier : test.tiers) {
    page.row("tier " + tier.tier, tier.checks.empty() ? "not tested: " + tier.obstacle
                                                      : fmt::format("tested in {}", fmt::join(tier.dtypes, ", ")));
    for (const SelfCheck& check : tier.checks) {
      page.row(check.passed() ? "  ok" : "  FAILED", check.passed() ? check.name : check.name + ": " + check.failure);
    }
  }
}

void add_installation(const Installation& installation, const std::vector<Card>& cards, Page& page) {
  page.heading(installation.toolkits.empty() ? "Toolkits: none found (only building needs one)" : "Toolkits");
  for (const Toolkit& toolkit : installation.toolkits) {
    const CapabilityRange range = targets_of(toolkit.version);
    page.row("CUDA " + toolkit.version.text(),
             fmt::format("{}{}, for sm_{} to sm_{}", toolkit.nvcc.string(), toolkit.is_default ? " (on PATH)" : "",
                         range.oldest, range.newest));
    for (const Card& card : cards) {
      if (card.capability < range.oldest) page.row("", "cannot target " + describe(card));
      if (card.capability > range.newest) page.row("", "reaches " + describe(card) + " only through PTX");
    }
  }
  page.heading(fmt::format("This build: unspool {}", version()));
  page.row("GPU targets", installation.targets.empty() ? "none: built without CUDA" : installation.targets);
  if (!installation.fatbins.empty()) page.row("holds", list_targets(installation.fatbins));
  for (std::size_t i = 0; i < cards.size(); ++i) {
    page.heading(fmt::format("cuda:{}: {}, capability {}, {}", i, cards[i].name, dotted(cards[i].capability),
                             format_bytes(cards[i].memory)));
    add_self_test(installation.gpus[i], page);
  }
  page.heading("CPU");
  add_self_test(installation.cpu, page);
}

void add_codes(const std::vector<Fatbin>& fatbins, Page& page) {
  std::map<Code, int> counts;
  for (const Fatbin& fatbin : fatbins) {
    for (const Code& code : fatbin.codes) ++counts[code];
  }
  for (const auto& [kind, label] : {std::pair{Code::Kind::kMachine, "machine code"},
                                    {Code::Kind::kPtx, "PTX"},
                                    {Code::Kind::kLinkTimeIr, "link-time IR"}}) {
    std::vector<std::string> names;
    for (const auto& [code, count] : counts) {
      if (code.kind != kind) continue;
      names.push_back(code.name() + (code.ptx.known() ? fmt::format(" (PTX {})", code.ptx.text()) : "") +
                      (fatbins.size() > 1 ? fmt::format(" x{}", count) : ""));
    }
    if (!names.empty()) page.row(label, fmt::format("{}", fmt::join(names, ", ")));
    if (names.empty() && kind != Code::Kind::kLinkTimeIr) page.row(label, "none");
  }
}

std::string describe_fit(const FileReport& file, int card) {
  const Fit fit = fit_of(file.code.fatbins, card);
  if (fit.with_code() == 0) return fit.has_none() ? "does not run" : "must be linked first";
  std::string text = fit.as_ptx == 0 ? "runs as machine code" : "runs as PTX, which the driver compiles";
  if (fit.without_code > 0 || (fit.as_ptx > 0 && fit.as_machine_code > 0)) {
    text = fmt::format("{} fatbins run as machine code, {} as PTX, and {} do not run", fit.as_machine_code, fit.as_ptx,
                       fit.without_code);
  }
  const Version needs = driver_needed(file, card);
  return needs.known() ? text + "; needs " + driver_for(needs) : text;
}

void add_file(const FileReport& file, const std::vector<Card>& cards, Page& page) {
  const std::vector<Fatbin>& fatbins = file.code.fatbins;
  page.heading(fmt::format("{}: {}", file.path, file.error.empty() ? file.code.format : "not read"));
  if (!file.error.empty()) return;
  const auto in_data = std::ranges::count(fatbins, true, &Fatbin::in_data);
  page.row("fatbins", fatbins.empty() ? "none: it holds no device code"
                      : in_data == 0  ? fmt::format("{}", fatbins.size())
                                      : fmt::format("{}, of which {} in its data", fatbins.size(), in_data));
  if (!fatbins.empty()) {
    add_codes(fatbins, page);
    for (std::size_t i = 0; i < cards.size(); ++i) {
      page.row(cards[i].name.empty() ? "on " + describe(cards[i]) : fmt::format("on cuda:{}", i),
               describe_fit(file, cards[i].capability));
    }
  }
  for (const CudaLibrary& library : file.libraries) {
    const LoadedLibrary& loaded = library.loaded;
    if (loaded.needed_by.empty()) continue;
    page.row("loads", loaded.path.empty() ? loaded.name + ": not found"
                                          : fmt::format("{} {}: {} (by {})", library.stem, library.version,
                                                        loaded.path.string(), loaded.found_by));
  }
}

}  // namespace

std::string to_text(const Report& report, const Verdict& verdict) {
  Page page;
  if (report.driver) add_driver(*report.driver, page);
  if (report.installation) {
    add_installation(*report.installation, report.cards, page);
  } else if (report.driver) {
    for (std::size_t i = 0; i < report.cards.size(); ++i)
      page.row(fmt::format("cuda:{}", i), describe(report.cards[i]));
  }
  for (const FileReport& file : report.files) add_file(file, report.cards, page);
  page.heading(fmt::format("Verdict: {}.", verdict.summary));
  for (const Problem& problem : verdict.problems) {
    page.line(
        fmt::format("  {}: {}.", problem.severity == Problem::Severity::kWarning ? "Warning" : "Error", problem.what));
    page.line("    Fix: " + problem.fix);
  }
  return page.text();
}

}  // namespace unspool::doctor
