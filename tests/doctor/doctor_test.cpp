// What the command line cannot be made to meet on demand: other builds, other kernels, and faulty cards.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>

#include "base/mapped_file.h"
#include "doctor/report.h"
#include "support/scratch_folder.h"

namespace unspool::doctor {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

SelfTest passing() { return {.tiers = {{.tier = "simt", .checks = {{.name = "batched rows"}}}}}; }

Report machine(int card, Version driver, Code built, SelfTest gpu = {.obstacle = "it is busy"}) {
  const std::vector<Card> cards{{"Card", card}};
  return {.driver = Driver{.library = "libcuda.so.1", .cuda = driver, .cards = cards},
          .cards = cards,
          .installation = Installation{.targets = "some",
                                       .fatbins = {{.codes = {built}, .toolkit = {12, 9}}},
                                       .toolkits = {{"/new/nvcc", {13, 0}}, {"/old/nvcc", {12, 9}}},
                                       .cpu = passing(),
                                       .gpus = {std::move(gpu)}}};
}

Problem only_warning(const Report& report) {
  const Verdict verdict = judge(report);
  EXPECT_EQ(verdict.status, 0);
  EXPECT_EQ(verdict.summary, "unspool runs on the CPU only");
  EXPECT_EQ(verdict.problems.size(), 1U);
  return verdict.problems.at(0);
}

TEST(Verdict, ASoundCardHasNoProblem) {
  const Verdict verdict = judge(machine(61, {12, 4}, {.capability = 61}, passing()));
  EXPECT_EQ(verdict.summary, "unspool runs on cuda:0 and the CPU");
  EXPECT_TRUE(verdict.problems.empty());
}

TEST(Verdict, ABuildForAnotherCardNamesAToolkitThatSuitsCardAndDriver) {
  const Problem hopper = only_warning(machine(90, {13, 0}, {.capability = 61}));
  EXPECT_EQ(hopper.what, "this build has no code for Card (sm_90): it holds sm_61");
  EXPECT_THAT(hopper.fix, HasSubstr("=/new/nvcc -DCMAKE_CUDA_ARCHITECTURES=90 "));
  EXPECT_THAT(only_warning(machine(90, {12, 4}, {.capability = 61})).fix, HasSubstr("=/old/nvcc"));
  EXPECT_THAT(only_warning(machine(61, {13, 0}, {.capability = 90})).fix, HasSubstr("=/old/nvcc"));
  EXPECT_THAT(only_warning(machine(61, {11, 4}, {.capability = 90})).fix, HasSubstr("No toolkit here"));
}

TEST(Verdict, OtherObstaclesAreToldApart) {
  EXPECT_EQ(only_warning(machine(35, {11, 4}, {.capability = 50})).kind, "card_too_old");
  EXPECT_EQ(only_warning(machine(61, {11, 4}, {.capability = 61})).kind, "driver_too_old");
  EXPECT_EQ(only_warning(machine(90, {12, 4}, {Code::Kind::kPtx, 61, {}, {8, 8}})).kind, "ptx_too_new");
  EXPECT_THAT(only_warning(machine(61, {12, 4}, {.capability = 61})).what, HasSubstr("it is busy"));
  EXPECT_EQ(only_warning(machine(61, {12, 4}, {.capability = 61}, {.tiers = {{.obstacle = "full"}}})).kind,
            "self_test_not_run");
}

TEST(Verdict, ACardThatComputesWronglyIsAFailure) {
  SelfTest wrong = passing();
  wrong.tiers[0].checks[0].failure = "off by 3";
  const Report report = machine(61, {12, 4}, {.capability = 61}, wrong);
  const Verdict verdict = judge(report);
  EXPECT_EQ(verdict.status, 1);
  EXPECT_THAT(to_text(report, verdict), HasSubstr("FAILED        batched rows: off by 3"));
  EXPECT_THAT(to_json(report, verdict), HasSubstr(R"("passed": false)"));
}

TEST(Driver, TheKernelTellsWhyThereIsNone) {
  const test::ScratchFolder scratch;
  const fs::path& sys = scratch.path();
  const auto write = [&](const fs::path& file, const char* line) {
    fs::create_directories((sys / file).parent_path());
    std::ofstream(sys / file) << line << '\n';
  };
  const auto what = [&] { return diagnose({.kernel = read_kernel_view(sys)}).value_or(Problem{}).what; };
  write("bus/pci/devices/a/vendor", "0x10de");
  write("bus/pci/devices/a/class", "0x040300");  // The card's sound device.
  EXPECT_EQ(what(), "");
  write("bus/pci/devices/a/class", "0x030000");
  EXPECT_THAT(what(), HasSubstr("an NVIDIA card, but no driver"));
  fs::create_symlink("../drivers/nouveau", sys / "bus/pci/devices/a/driver");
  EXPECT_THAT(what(), HasSubstr("nouveau"));
  write("module/nvidia/version", "580.65.06");
  EXPECT_THAT(what(), HasSubstr("580.65.06 is loaded, but not its library"));
}

TEST(LoaderCache, NamesTheCLibraryAndSurvivesEveryCut) {
  if (!fs::exists("/etc/ld.so.cache")) GTEST_SKIP() << "needs the optional /etc/ld.so.cache";
  const MappedFile file("/etc/ld.so.cache");
  const LoaderCache cache = parse_loader_cache(Bytes(file.text()));
  ASSERT_TRUE(cache.contains("libc.so.6"));
  EXPECT_TRUE(fs::exists(cache.find("libc.so.6")->second));
  for (std::size_t size = 0; size < file.text().size() / 2; size += 97) {
    const std::string cut(file.text().substr(0, size));
    EXPECT_THROW(parse_loader_cache(Bytes(cut)), InputError) << size;
  }
}

}  // namespace
}  // namespace unspool::doctor
