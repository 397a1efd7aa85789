#include "unspool/gpu/gemm.h"

#include <complex>
#include <cstdlib>
#include <cstring>
#include <random>

#include "base/dtype.h"
#include "gpu/kernel_fixture.h"

namespace unspool::gpu {
namespace {

using test::kOnHarness;
using Exact = std::complex<double>;

template <class T>
struct Number {
  /// The relative error of storing a value, and of one step of a sum.
  static constexpr double kRounding = std::is_integral_v<T> ? 0 : sizeof(T) == 8 ? 0x1p-52 : 0x1p-23;
  static Exact get(T value) { return value; }
  static T make(Exact value) { return static_cast<T>(std::is_integral_v<T> ? value.real() * 127 : value.real()); }
};

template <>
struct Number<F16> {
  static constexpr double kRounding = 0x1p-11;
  static Exact get(F16 value) { return f16_to_float(value.bits); }
  static F16 make(Exact value) { return {float_to_f16(static_cast<float>(value.real()))}; }
};

template <>
struct Number<BF16> {
  static constexpr double kRounding = 0x1p-8;
  static Exact get(BF16 value) { return bf16_to_float(value.bits); }
  static BF16 make(Exact value) { return {float_to_bf16(static_cast<float>(value.real()))}; }
};

template <class T>
struct Number<Complex<T>> {
  static constexpr double kRounding = 2 * Number<T>::kRounding;
  static Exact get(Complex<T> value) { return Exact(value.real, value.imaginary); }
  static Complex<T> make(Exact value) { return {Number<T>::make(value.real()), Number<T>::make(value.imag())}; }
};

struct Case {
  int m, n, k;
  Op a = Op::kNone;
  Op b = Op::kNone;
  /// Strides are rounded up to this, and with 1 the arrays also start one value off.
  int alignment = 8;
  bool scaled = false;
  int batches = 1;
};

class GemmTest : public test::KernelTest, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    if (const char* outer = std::getenv("UNSPOOL_CARD_LIMITS")) outer_card_ = outer;
    setenv("UNSPOOL_CARD_LIMITS", GetParam(), 1);
    KernelTest::SetUp();
  }
  void TearDown() override { setenv("UNSPOOL_CARD_LIMITS", outer_card_.c_str(), 1); }

  /// Everything between the matrices' values is all ones, which is NaN, and must stay so.
  template <class T>
  struct Matrices {
    std::vector<T> values;
    std::int64_t first, leading, batch_stride;

    std::int64_t index(int batch, int row, int column) const {
      return first + batch * batch_stride + column * leading + row;
    }
    Exact get(int batch, int row, int column, Op op) const {
      const Exact value =
          Number<T>::get(values[op == Op::kNone ? index(batch, row, column) : index(batch, column, row)]);
      return op == Op::kConjugateTranspose ? std::conj(value) : value;
    }
  };

  template <class T>
  Matrices<T> make(const Case& c, int rows, int columns, Op op, int batches, bool filled = true) {
    if (op != Op::kNone) std::swap(rows, columns);
    const std::int64_t leading = (rows / c.alignment + 1) * c.alignment;
    Matrices<T> made{{}, c.alignment == 1 ? 1 : 16, leading, batches == 1 ? 0 : leading * (columns + 1)};
    made.values.resize(made.index(batches - 1, 0, columns) + 16);
    std::memset(static_cast<void*>(made.values.data()), 0xff, made.values.size() * sizeof(T));
    std::uniform_real_distribution<double> uniform(-1, 1);
    T pool[1009];
    for (T& value : pool) value = Number<T>::make({uniform(random_), uniform(random_)});
    T* values = made.values.data();
    for (int line = 0; filled && line < batches * columns; ++line) {
      T* column = values + made.index(line / columns, 0, line % columns);
      for (unsigned row = 0, at = random_() % 1009, step = 1 + random_() % 1008; row < unsigned(rows); ++row) {
        column[row] = pool[at = (at + step) % 1009];
      }
    }
    return made;
  }

  template <class In, class Out>
  void check(const Case& c) {
    using Scalar = GemmScalar<Out>;
    SCOPED_TRACE(testing::Message() << __PRETTY_FUNCTION__ << " " << c.m << "x" << c.n << "x" << c.k << " ops "
                                    << int(c.a) << int(c.b) << " alignment " << c.alignment << " scaled " << c.scaled);
    const auto a = make<In>(c, c.m, c.k, c.a, c.batches);
    const auto b = make<In>(c, c.k, c.n, c.b, c.batches == 3 ? 1 : c.batches);
    const auto before = make<Out>(c, c.m, c.n, Op::kNone, c.batches, c.scaled);
    Out* output = upload(before.values);
    const Gemm<In, Out> problem{c.m,
                                c.n,
                                c.k,
                                {upload(a.values) + a.first, a.leading, c.a, a.batch_stride},
                                {upload(b.values) + b.first, b.leading, c.b, b.batch_stride},
                                {output + before.first, before.leading, before.batch_stride},
                                Number<Scalar>::make({0.75, 0.5}),
                                c.scaled ? Number<Scalar>::make({-0.5, 0.25}) : Scalar{},
                                c.batches};
    const std::size_t bytes = scratch_bytes([&](On on) { gemm(problem, on); });
    Gemm<In, Out> sizes_only = problem;
    sizes_only.a.data = sizes_only.b.data = nullptr;
    EXPECT_GE(scratch_bytes([&](On on) { gemm(sizes_only, on); }), bytes);
    gemm(problem, c.scaled ? On(queue.stream) : On(queue.stream, upload(std::vector<char>(bytes + 1, -1)), bytes));
    auto after = before;
    after.values = download(output, before.values.size());

    // Every output of a small problem. Of a large one, a scattering and the far corner.
    const std::int64_t count = std::int64_t{c.m} * c.n * c.batches;
    const std::int64_t step = count * (c.k + 1) / 200'000 | 1;
    const Exact alpha = Number<Scalar>::get(problem.alpha);
    for (std::int64_t i = count - 1; i >= 0; i -= step + (step > 1 ? random_() % 3 : 0)) {
      const int row = i % c.m, column = i / c.m % c.n, batch = i / c.m / c.n;
      Exact sum = c.scaled ? Number<Scalar>::get(problem.beta) * before.get(batch, row, column, Op::kNone) : 0;
      double magnitude = std::abs(sum);
      for (int k = 0; k < c.k; ++k) {
        const Exact term = alpha * a.get(batch, row, k, c.a) * b.get(batch, k, column, c.b);
        sum += term;
        magnitude += std::abs(term.real()) + std::abs(term.imag());
      }
      const double allowed =
          magnitude * Number<Scalar>::kRounding * (c.k / 8.0 + 4) + (std::abs(sum) + 1e-4) * Number<Out>::kRounding;
      ASSERT_LE(std::abs(after.get(batch, row, column, Op::kNone) - sum), allowed)
          << row << ", " << column << ", " << batch;
    }
    for (int line = 0; line < c.batches * c.n; ++line) {
      const std::int64_t at = before.index(line / c.n, 0, line % c.n);
      std::copy_n(before.values.data() + at, c.m, after.values.data() + at);
    }
    EXPECT_EQ(std::memcmp(after.values.data(), before.values.data(), before.values.size() * sizeof(Out)), 0)
        << "wrote outside C";
  }

  void check_every_pair(const Case& c) {
    check<F16, F16>(c);
    check<F16, float>(c);
    check<BF16, BF16>(c);
    check<BF16, float>(c);
    check<std::int8_t, std::int32_t>(c);
    check<std::int8_t, float>(c);
    check<Complex<std::int8_t>, Complex<float>>(c);
    check<float, float>(c);
    check<double, double>(c);
    check<Complex<float>, Complex<float>>(c);
    check<Complex<double>, Complex<double>>(c);
  }

  std::minstd_rand random_{5};

 private:
  std::string outer_card_;
};

TEST_P(GemmTest, EveryPairWorksAtSmallAndEmptySizes) {
  check_every_pair({4, 4, 4});
  check_every_pair({20, 35, 13, Op::kConjugateTranspose, Op::kTranspose, 1, true, 2});
  check_every_pair({9, 3, 0, Op::kNone, Op::kConjugateTranspose, 1, true});
  check_every_pair({0, 3, 5});
  if (!kOnHarness) check_every_pair({300, 517, 203, Op::kNone, Op::kConjugateTranspose, 8, true, 3});
}

TEST_P(GemmTest, IsRightAroundEveryTileBoundary) {
  const std::vector<int> sizes =
      kOnHarness ? std::vector{1, 63, 65, 128, 136} : std::vector{1, 31, 64, 65, 127, 128, 129, 256, 257, 520};
  const auto any = [&] { return sizes[random_() % sizes.size()]; };
  for (int i = 0; i < (kOnHarness ? 8 : 48); ++i) {
    const Case c{any(), any(), any(), Op(i % 2), Op(i / 2 % 2), i % 3 == 2 ? 1 : 8, i % 5 == 4, i % 7 == 6 ? 3 : 1};
    i / 4 % 2 == 0 ? check<F16, F16>(c) : check<BF16, BF16>(c);
    if (i % 4 == 1) check<float, float>(c);
    if (i % 4 == 2) check<F16, float>(c);
    if (i % 4 == 3) check<double, double>(c);
  }
}

TEST_P(GemmTest, BytesDoublesAndComplexNumbersAreRightAroundEveryTileBoundary) {
  const std::vector<int> sizes = kOnHarness ? std::vector{1, 15, 17, 31, 33, 65}
                                            : std::vector{1, 31, 32, 33, 63, 65, 127, 128, 129, 256, 257, 520};
  const std::vector<int> depths{17, 31, 32, 34, 64, 127, 128, 160, 257};
  const auto any = [&](const std::vector<int>& among) { return among[random_() % among.size()]; };
  for (int i = 0; i < (kOnHarness ? 9 : 72); ++i) {
    const int alignment = i % 4 == 3 ? 1 : 16;
    const Case c{any(sizes),    any(sizes), depths[i * 4 % 9], Op(i % 3),
                 Op(i / 3 % 3), alignment,  i % 5 == 4,        i % 7 < 5 ? 1 : i % 7 - 3};
    i % 2 == 0 ? check<std::int8_t, std::int32_t>(c) : check<std::int8_t, float>(c);
    check<Complex<std::int8_t>, Complex<float>>(c);
    check<Complex<float>, Complex<float>>(c);
    i % 2 == 0 ? check<double, double>(c) : check<Complex<double>, Complex<double>>(c);
  }
  const Case in_place{66, 35, 160, Op::kTranspose, Op::kNone, 16};
  check<std::int8_t, std::int32_t>(in_place);
  check<double, double>(in_place);
}

TEST_P(GemmTest, SplitsAProductWithFewOutputsAlongK) {
  check<BF16, BF16>({9, 7, 2056, Op::kTranspose});
  check<F16, float>({8, 7, 2049, Op::kNone, Op::kTranspose, 8, true, 2});
  check<std::int8_t, std::int32_t>({5, 9, 4129, Op::kTranspose, Op::kNone, 16, true});
  check<Complex<std::int8_t>, Complex<float>>({3, 2, 4098, Op::kConjugateTranspose});
  check<float, float>({7, 5, 1030, Op::kNone, Op::kNone, 1, false, 3});
  check<Complex<double>, Complex<double>>({3, 5, 515, Op::kNone, Op::kConjugateTranspose, 1, true, 2});
  check<double, double>({3, 2, 2200});
  check<float, float>({2, 3, 4400});
  if (kOnHarness) return;
  check_every_pair({130, 67, 70'001, Op::kNone, Op::kConjugateTranspose, 16, true});
  check_every_pair({512, 260, 8192, Op::kTranspose, Op::kNone, 16, false, 2});
  check_every_pair({1, 1, 33'000, Op::kNone, Op::kNone, 1});
}

TEST_P(GemmTest, SumsOfBytesWrapAsIntegersAndNotAsFloats) {
  if (kOnHarness && queue.limits.code_capability < 61)
    GTEST_SKIP() << "needs a GPU: the generic kernel is too slow on the harness";
  // So many batches leave no other reason to split along k.
  const int batches = kOnHarness ? 1 : 100;
  constexpr int kDepth = (1 << 17) + 128;
  const std::int8_t* a = upload(std::vector<std::int8_t>(2 * kDepth, -128));
  auto* integers = upload(std::vector<std::int32_t>(batches));
  auto* floats = upload(std::vector<float>(batches));
  constexpr std::int64_t kSum = std::int64_t{kDepth} * 128 * 128;
  gemm<std::int8_t, float>({1, 1, kDepth, {a, kDepth, Op::kTranspose}, {a, kDepth}, {floats, 1, 1}, 1, 0, batches},
                           queue.stream);
  EXPECT_EQ(download(floats, batches), std::vector<float>(batches, kSum));
  if (kOnHarness) return;
  gemm<std::int8_t, std::int32_t>(
      {1, 1, kDepth, {a, kDepth, Op::kTranspose}, {a, kDepth}, {integers, 1, 1}, 1, 0, batches}, queue.stream);
  EXPECT_EQ(download(integers, batches), std::vector(batches, static_cast<std::int32_t>(kSum)));
  // Each of the four real sums fits 32 bits here, and the imaginary part does not.
  const auto* z = reinterpret_cast<const Complex<std::int8_t>*>(a);
  auto* complex = upload(std::vector<Complex<float>>(batches));
  gemm<Complex<std::int8_t>, Complex<float>>({1, 1, 1 << 16, {z, 1}, {z, 1 << 16}, {complex, 1, 1}, {1}, {0}, batches},
                                             queue.stream);
  EXPECT_EQ(download(complex, batches).back().real, 0);
  EXPECT_EQ(download(complex, batches).back().imaginary, 0x1p31F);
}

TEST_P(GemmTest, KeepsEveryBitOfAFloat) {
  // TF32 would drop the last 13 bits.
  constexpr float kValue = 1 + 0x1p-23F;
  std::vector<float> first_only(64);
  first_only[0] = 1;
  auto* c = upload(std::vector<float>(1));
  gemm<float, float>({1, 1, 64, {upload(std::vector(64, kValue)), 1}, {upload(first_only), 64}, {c, 1}}, queue.stream);
  EXPECT_EQ(download(c, 1)[0], kValue);
}

TEST_P(GemmTest, IsRightWhereBlocksMakeSeveralLargeTiles) {
  if (kOnHarness) {
    check<F16, F16>({264, 130, 330, Op::kTranspose});
    check<std::int8_t, std::int32_t>({257, 129, 130, Op::kTranspose, Op::kNone, 16});
    check<Complex<std::int8_t>, Complex<float>>({129, 65, 33, Op::kConjugateTranspose});
    check<std::int8_t, float>({383, 127, 40});
    check<double, double>({129, 130, 50, Op::kTranspose});
    return check<Complex<float>, Complex<float>>({127, 63, 33});
  }
  check_every_pair({2049, 1921, 300, Op::kConjugateTranspose, Op::kNone, 16});
  check_every_pair({1920, 2048, 640, Op::kTranspose, Op::kNone, 16, true});
  check<F16, F16>({2312, 2400, 328, Op::kTranspose});
  check<BF16, BF16>({2312, 2304, 520, Op::kNone, Op::kTranspose});
  check<BF16, BF16>({4097, 1024, 515, Op::kNone, Op::kNone, 1});
  check<float, float>({2048, 2047, 100});
}

TEST_P(GemmTest, LargeFloatProductsAreRightInEveryLayout) {
  const int m = kOnHarness ? 260 : 2052;
  const int n = kOnHarness ? 132 : 1668;
  check<float, float>({m, n, 19, Op::kNone, Op::kTranspose});
  check<float, float>({m - 3, n - 1, 5, Op::kTranspose, Op::kNone, 1, true});
  check<Complex<float>, Complex<float>>({m / 2, n / 2 - 1, 17, Op::kNone, Op::kConjugateTranspose, 2, true});
  if (kOnHarness) return;
  for (int i = 0; i < 9; ++i) {
    const Case c{m - i / 2, n + i % 3, 60 + i, Op(i % 3), Op(i / 3), i % 4 == 3 ? 1 : 4, i % 2 == 0, 1 + i % 3};
    check<float, float>(c);
    check<Complex<float>, Complex<float>>(c);
  }
}

TEST_P(GemmTest, IsRightAtEveryWidthOfHoppersTiles) {
  // One row of tiles or two, each so wide that they fill the card.
  const int across = queue.limits.multiprocessors;
  for (const int width : {64, 128, 256}) {
    for (int i = 0; i < 4; ++i) {
      const Case c{width * across - 8, 33, 41, Op(i % 2), Op(i / 2)};
      i % 3 == 0 ? check<BF16, BF16>(c) : check<F16, float>(c);
    }
    check<std::int8_t, std::int32_t>({width * across - 1, 33, 32, Op::kTranspose, Op::kNone, 16});
    if (kOnHarness) continue;
    check<F16, F16>({width * across / 2, 256, 1100, Op::kTranspose});
    check<F16, F16>({width * across, 640 - 8, 200, Op::kTranspose, Op::kTranspose});
  }
}

TEST_P(GemmTest, RunsFromAGraph) {
  auto* a = upload(std::vector<F16>(15, Number<F16>::make(2)));
  auto* c = upload(std::vector<float>(9, 1));
  const Stream stream;
  const Graph graph(stream, [&] { gemm<F16, float>({3, 3, 5, {a, 3}, {a, 5}, {c, 3}, 1, 1}, stream.get()); });
  graph.launch(stream);
  graph.launch(stream);
  stream.wait();
  EXPECT_EQ(download(c, 9), std::vector<float>(9, 41));
}

TEST_P(GemmTest, NamesAWrongArgument) {
  float* memory = upload(std::vector<float>(256));
  const Gemm<float> good{3, 3, 5, {memory, 3}, {memory + 64, 5}, {memory + 128, 3}};
  const auto blamed = [&](auto spoil, On on = {}) -> std::string {
    Gemm<float> problem = good;
    spoil(problem);
    try {
      gemm(problem, on);
    } catch (const InputError& error) {
      return error.param();
    }
    return "nothing";
  };
  EXPECT_EQ(blamed([](auto& p) { p.k = -1; }), "k");
  EXPECT_EQ(blamed([](auto& p) { p.n = std::int64_t{1} << 31; }), "n");
  EXPECT_EQ(blamed([](auto& p) { p.a.op = Op::kTranspose; }), "a.leading");
  EXPECT_EQ(blamed([](auto& p) { p.b.data = nullptr; }), "b.data");
  EXPECT_EQ(blamed([](auto& p) { p.batches = 2; }), "c.batch_stride");
  EXPECT_EQ(blamed([&](auto& p) { p.c.data = memory; }), "c.data");
  EXPECT_EQ(blamed([](auto&) {}, On(queue.stream, memory, 8)), "scratch");
  EXPECT_EQ(blamed([](auto& p) { p.alpha = 0, p.a.data = nullptr; }, queue.stream), "nothing");
}

TEST_P(GemmTest, RefusesMoreSlicesThanAGridHolds) {
  Gemm<std::int8_t, float> problem{1, 1, 1 << 30, {nullptr, 1}, {nullptr, 1 << 30}, {nullptr, 1, 1}};
  problem.batches = 1 << 20;
  const auto measure = [&] { return scratch_bytes([&](On on) { gemm(problem, on); }); };
  if (queue.limits.code_capability >= 61) {
    EXPECT_THROW(measure(), InputError);
  } else {
    EXPECT_EQ(measure(), 0U) << "the generic kernel takes no slices";
  }
}

INSTANTIATE_TEST_SUITE_P(Cards, GemmTest, testing::Values("", "rtx3060", "t4", "gtx1070", "gtx980ti"),
                         [](const auto& card) { return std::string(*card.param == 0 ? "unlimited" : card.param); });

}  // namespace
}  // namespace unspool::gpu
