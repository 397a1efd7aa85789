#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <string>
#include <utility>

#include "gpu/embedding/pool.cuh"
#include "gpu/embedding/sum_runs.cuh"
#include "unspool/gpu/runtime/call.h"
#include "unspool/gpu/scan.h"
#include "unspool/gpu/sort.h"

namespace unspool::gpu {
namespace embedding {
namespace {

using std::int64_t;

std::size_t value_bytes(const Table& table) { return table.type == Table::Type::kF32 ? 4 : 2; }
int64_t chunks_of(int64_t terms) { return (terms + kChunkTerms - 1) / kChunkTerms; }
int64_t carries_of(int64_t terms) { return terms > kChunkTerms ? 2 * chunks_of(terms) : 0; }

void require_below(const Call& call, const char* argument, int64_t count, int bits) {
  call.require_count(argument, count);
  if (count >> bits != 0)
    call.refuse(argument, "must be below 2^" + std::to_string(bits) + ", not " + std::to_string(count));
}

void require_bags(const Call& call, int64_t table_rows, const Bags& bags, const BagFaults* faults) {
  require_below(call, "rows", table_rows, 32);
  require_below(call, "key_count", bags.key_count, 31);
  require_below(call, "count", bags.count, 31);
  call.require_memory("keys", bags.keys.data, bags.key_count, bags.keys.bytes);
  call.require_memory("offsets", bags.offsets.data, bags.count + 1, bags.offsets.bytes);
  if (bags.weights != nullptr) call.require_array("weights", bags.weights, bags.key_count);
  call.require_array("faults", faults, 1);
}

/// `batch` has a row for each bag.
void require_step(const Call& call, const Table& table, const Bags& bags, const char* argument, const float* batch,
                  const BagFaults* faults) {
  require_bags(call, table.rows, bags, faults);
  require_below(call, "width", table.width, 31);
  if (table.width * std::max(bags.count, chunks_of(bags.key_count)) >> 37 != 0) {
    call.refuse("width", "makes a batch larger than a GPU can hold");
  }
  call.require_array(argument, batch, bags.count * table.width);
}

void require_table(const Call& call, const Table& table, const Bags& bags, const char* argument, const float* batch) {
  call.require_memory("table", table.values, table.rows * table.width, value_bytes(table));
  call.require_apart(argument, batch, sizeof(float) * bags.count * table.width, "table", table.values,
                     value_bytes(table) * table.rows * table.width);
}

template <class Params>
void launch_threads(const Call& call, const char* name, void (*kernel)(Params), int64_t threads, const Params& params) {
  const auto blocks = static_cast<unsigned>((threads + kThreads - 1) / kThreads);
  if (blocks > 0) launch(name, kernel, {dim3(blocks), kThreads}, call.queue(), params);
}

void find_faults(const Call& call, const CheckParams& params) {
  check(cudaMemsetAsync(params.faults, 0xff, sizeof(BagFaults), call.queue().stream), "clear the faults");
  launch_threads(call, "check_bags", check_bags_kernel, std::max(params.bags.key_count, params.bags.count + 1), params);
}

/// Calls `function` with the number of columns in a strip.
template <class Function>
void with_strips(int64_t width, std::initializer_list<const void*> arrays, Function function) {
  const auto is_aligned = [](const void* array) { return reinterpret_cast<std::uintptr_t>(array) % 16 == 0; };
  if (width % 4 == 0 && std::all_of(arrays.begin(), arrays.end(), is_aligned)) {
    return function(std::integral_constant<int, 4>{});
  }
  function(std::integral_constant<int, 1>{});
}

template <class Function>
void with_type(Table::Type type, Function function) {
  if (type == Table::Type::kF32) return function(float{});
  if (type == Table::Type::kF16) return function(F16{});
  function(BF16{});
}

/// The part of the backward pass that its two calls share, with its scratch.
class Backward {
 public:
  Backward(Call& call, const Table& table, const Bags& bags, BagFaults* faults)
      : call_(call), table_(table), bags_(bags), faults_(faults) {}

  /// Checks the bags, and sorts their terms by row. False where the call is only being measured.
  [[nodiscard]] bool sort_terms() {
    const int64_t count = bags_.key_count;
    SortOptions options{Order::kAscending, 0, 1};
    while (int64_t{1} << options.end_bit < table_.rows) ++options.end_bit;
    const bool scaled = bags_.weights != nullptr || bags_.pooling != Pooling::kSum;
    const auto sort_scaled = [&](On on) {
      sort_pairs(rows_[0], rows_[1], terms_[0].scaled, terms_[1].scaled, count, options, on);
    };
    const auto sort_plain = [&](On on) {
      sort_pairs(rows_[0], rows_[1], terms_[0].plain, terms_[1].plain, count, options, on);
    };
    // Measuring may leave out the weights, so there is room for either.
    borrowed_bytes_ = scratch_bytes([&](On on) {
      sort_scaled(on);
      sort_plain(on);
      sum_marks(on);
    });
    const bool ready = call_.take_scratch([&](Carver& carver) {
      for (std::uint32_t*& rows : rows_) rows = carver.take<std::uint32_t>(count);
      for (Terms& terms : terms_) {
        Term* room = carver.take<Term>(count);
        terms = scaled ? Terms{room, nullptr} : Terms{nullptr, reinterpret_cast<std::uint32_t*>(room)};
      }
      int64_t length = count;
      for (Carries& carries : carries_) {
        length = carries_of(length);
        carries = {carver.take<std::uint32_t>(length), carver.take<float>(length * table_.width)};
      }
      borrowed_ = carver.take<char>(borrowed_bytes_);
    });
    if (!ready) return false;
    find_faults(call_, {bags_, table_.rows, faults_, rows_[0], terms_[0]});
    const On on(call_.queue().stream, borrowed_, borrowed_bytes_);
    scaled ? sort_scaled(on) : sort_plain(on);
    return true;
  }

  /// Lists the rows that have terms. Sums then go to a row's place in that list.
  void rank_rows(const RowGradients& out) {
    const RankParams params{rows_[1], bags_.key_count, rows_[0], out, faults_};
    launch_threads(call_, "mark_runs", mark_runs_kernel, params.count, params);
    sum_marks({call_.queue().stream, borrowed_, borrowed_bytes_});
    launch_threads(call_, "list_runs", list_runs_kernel, params.count, params);
    std::swap(rows_[0], rows_[1]);
  }

  template <class T, Use kUse>
  void sum_runs(const float* gradient, const Target& target) const {
    with_strips(target.width, {gradient, target.values, target.squares, target.means}, [&](auto columns) {
      constexpr int kColumns = decltype(columns)::value;
      const int64_t panel = panel_for(target.width, sizeof(T));
      Queue queue = call_.queue();
      RunParams p{rows_[1], terms_[1], gradient, bags_.key_count, {}, target, faults_, panel};
      for (int level = 0; p.count > 0 && panel > 0; ++level) {
        const int64_t carries = carries_of(p.count);
        p.carries = carries > 0 ? carries_[level % 2] : Carries{};
        const dim3 blocks(static_cast<unsigned>((chunks_of(p.count) * (panel / kColumns) + kThreads - 1) / kThreads),
                          static_cast<unsigned>((target.width + panel - 1) / panel));
        launch("sum_runs", sum_runs_kernel<T, kColumns, kUse>, {blocks, kThreads}, queue, p);
        queue.overlap = queue.limits.code_capability >= 90;
        queue.keeps_cache = true;
        p = {p.carries.rows, {}, p.carries.sums, carries, {}, target, faults_, panel};
      }
    });
  }

 private:
  /// Each bag's gradient is read once for each of its keys. So columns go in panels whose gradients stay in the L2
  /// cache, unless a row's pieces would become too short for memory to move at speed.
  int64_t panel_for(int64_t width, int64_t bytes) const {
    constexpr int64_t kCacheBytesEach = 128 << 10;
    constexpr int64_t kMostPanels = 1 << 15;
    const int64_t least = 256 / bytes;
    const int64_t fitting =
        kCacheBytesEach * call_.queue().limits.multiprocessors / 4 / std::max<int64_t>(bags_.count, 1);
    return std::min(width, std::max(fitting / least, width / kMostPanels / least + 1) * least);
  }

  void sum_marks(On on) const { inclusive_scan(rows_[0], rows_[0], bags_.key_count, Sum{}, on); }

  Call& call_;
  const Table& table_;
  const Bags& bags_;
  BagFaults* faults_;
  /// Before and after sorting.
  std::array<std::uint32_t*, 2> rows_{};
  std::array<Terms, 2> terms_{};
  /// Successive launches of sum_runs_kernel read one of these and write the other.
  std::array<Carries, 2> carries_{};
  /// For the sort and the scan.
  char* borrowed_ = nullptr;
  std::size_t borrowed_bytes_ = 0;
};

Target target_of(const Call& call, const Table& table, const Optimiser& optimiser) {
  const auto require_rate = [&](const char* argument, double value, double limit, const char* range) {
    if (!(value >= 0 && value < limit)) call.refuse(argument, range + (", not " + std::to_string(value)));
  };
  const int64_t values = table.rows * table.width;
  const auto require_state = [&](const char* argument, float* state) {
    call.require_array(argument, state, values);
    call.require_apart(argument, state, sizeof(float) * values, "table", table.values, value_bytes(table) * values);
    return state;
  };
  require_rate("learning_rate", optimiser.learning_rate, INFINITY, "must be finite and 0 or more");
  Target target{table.values, table.width, nullptr, nullptr, optimiser.learning_rate, optimiser.epsilon, 0, 0};
  if (optimiser.rule == Optimiser::Rule::kSgd) return target;

  // With 0, a gradient of 0 would make its weight NaN.
  if (!(optimiser.epsilon > 0)) call.refuse("epsilon", "must be above 0");
  target.squares = require_state("squares", optimiser.squares);
  if (optimiser.rule == Optimiser::Rule::kAdaGrad) return target;

  require_rate("beta1", optimiser.beta1, 1, "must be from 0 to below 1");
  require_rate("beta2", optimiser.beta2, 1, "must be from 0 to below 1");
  if (optimiser.step < 1) call.refuse("step", "must be 1 or more, not " + std::to_string(optimiser.step));
  target.means = require_state("means", optimiser.means);
  call.require_apart("means", target.means, sizeof(float) * values, "squares", target.squares, sizeof(float) * values);
  const auto warmth = [&](double beta) { return 1 - std::pow(beta, static_cast<double>(optimiser.step)); };
  target.step_size *= static_cast<float>(std::sqrt(warmth(optimiser.beta2)) / warmth(optimiser.beta1));
  target.mean_rate = static_cast<float>(1 - optimiser.beta1);
  target.square_rate = static_cast<float>(1 - optimiser.beta2);
  return target;
}

}  // namespace
}  // namespace embedding

using namespace embedding;

void embedding_bag(const Table& table, const Bags& bags, float* pooled, BagFaults* faults, On on) {
  const Call call("embedding_bag", on);
  require_step(call, table, bags, "pooled", pooled, faults);
  require_table(call, table, bags, "pooled", pooled);
  if (call.measuring()) return;
  find_faults(call, {bags, table.rows, faults, nullptr, {}});
  with_type(table.type, [&](auto type) {
    with_strips(table.width, {table.values, pooled}, [&](auto columns) {
      constexpr int kColumns = decltype(columns)::value;
      launch_threads(call, "pool", pool_kernel<decltype(type), kColumns>, bags.count * (table.width / kColumns),
                     PoolParams{table, bags, pooled, faults});
    });
  });
}

void embedding_bag_update(const Table& table, const Bags& bags, const float* gradient, const Optimiser& optimiser,
                          BagFaults* faults, On on) {
  Call call("embedding_bag_update", on);
  require_step(call, table, bags, "gradient", gradient, faults);
  require_table(call, table, bags, "gradient", gradient);
  const Target target = target_of(call, table, optimiser);
  Backward backward(call, table, bags, faults);
  if (!backward.sort_terms()) return;
  with_type(table.type, [&](auto type) {
    using T = decltype(type);
    if (optimiser.rule == Optimiser::Rule::kSgd) return backward.sum_runs<T, Use::kSgd>(gradient, target);
    if (optimiser.rule == Optimiser::Rule::kAdaGrad) return backward.sum_runs<T, Use::kAdaGrad>(gradient, target);
    backward.sum_runs<T, Use::kAdam>(gradient, target);
  });
}

void embedding_bag_gradients(const Table& table, const Bags& bags, const float* gradient, const RowGradients& out,
                             BagFaults* faults, On on) {
  Call call("embedding_bag_gradients", on);
  require_step(call, table, bags, "gradient", gradient, faults);
  const std::int64_t most = std::min(bags.key_count, table.rows);
  call.require_array("rows", out.rows, most);
  call.require_array("gradients", out.gradients, most * table.width);
  call.require_array("count", out.count, 1);
  call.require_apart("gradients", out.gradients, sizeof(float) * most * table.width, "gradient", gradient,
                     sizeof(float) * bags.count * table.width);
  Backward backward(call, table, bags, faults);
  if (!backward.sort_terms()) return;
  call.clear(out.count, sizeof *out.count);
  backward.rank_rows(out);
  backward.sum_runs<float, Use::kStore>(gradient, {out.gradients, table.width, nullptr, nullptr, 0, 0, 0, 0});
}

}  // namespace unspool::gpu
