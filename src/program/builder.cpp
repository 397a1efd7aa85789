#include "program/builder.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/fail.h"
#include "program/operands.h"
#include "program/program_checks.h"

namespace unspool {
namespace {

void check_vector(std::string_view operation, const std::optional<Weight>& vector, std::int64_t length) {
  if (vector && (vector->rows() != length || vector->columns() != 1)) {
    fail("{}: {} is {} by {}, but must be a vector of {}", operation, vector->name(), vector->rows(), vector->columns(),
         length);
  }
}

std::string_view name_of(Rows rows) {
  constexpr std::array kNames = {"token", "picked", "source"};
  return kNames.at(static_cast<std::size_t>(rows));
}

void check_locality(const Locality& locality, int heads, Rows query_rows, Rows key_rows) {
  const auto& [window, bias, sinks] = locality;
  check_vector("attention", sinks, heads);
  if (sinks && query_rows != key_rows) fail("attention: a cross-attention takes no sinks");
  if (window < 0) fail("attention: a window cannot hold {} positions", window);
  if (window > 0 && key_rows == Rows::kSource) fail("attention: a source is seen whole, not in a window of {}", window);
  if (!bias) return;
  if (query_rows != key_rows) fail("attention: a cross-attention has no distances for {}", bias->name());
  if (bias->rows() % 2 == 0 || bias->columns() != heads) {
    fail("attention: {} is {} by {}, but needs an odd number of rows and {} columns", bias->name(), bias->rows(),
         bias->columns(), heads);
  }
}

void check_projection(std::string_view operation, const Projection& projection, const Projection& like) {
  const Weight& weight = projection.weight;
  if (weight.rows() != like.weight.rows() || weight.columns() != like.weight.columns() ||
      projection.bias.has_value() != like.bias.has_value()) {
    fail("{}: {} differs from {} in its shape or in having a bias", operation, weight.name(), like.weight.name());
  }
  check_vector(operation, projection.bias, weight.rows());
}

void check_routing(const Routing& routing) {
  const auto& r = routing;
  if (r.groups < 1 || r.experts % r.groups != 0 || r.chosen_groups < 1 || r.chosen_groups > r.groups ||
      (r.groups > 1 && r.experts / r.groups < 2)) {
    fail("experts: cannot choose {} of {} groups among {} experts", r.chosen_groups, r.groups, r.experts);
  }
  const int eligible = r.experts / r.groups * r.chosen_groups;
  if (r.chosen < 1 || r.chosen > eligible) fail("experts: cannot choose {} of {} experts", r.chosen, eligible);
  if (r.scores == Routing::Scores::kSoftmax && (r.choice_bias || r.groups > 1)) {
    fail("experts: only sigmoid scores take a bias or groups");
  }
  check_vector("experts", r.expert_scales, r.experts);
  check_vector("experts", r.choice_bias, r.experts);
}

}  // namespace

std::vector<std::int64_t> take_in_code_order(Projection& reader) {
  const std::span<const std::int32_t> order = reader.weight.code_order();
  std::vector<std::int64_t> rows(order.begin(), order.end());
  if (!rows.empty()) reader.weight = reader.weight.in_code_order();
  return rows;
}

ProgramBuilder ProgramBuilder::from_hidden(const Program& program) {
  const std::optional<ValueId> hidden = program.outputs.hidden;
  if (!hidden) fail("from_hidden: the program has no hidden states");
  ProgramBuilder builder;
  builder.program_ = program;
  builder.program_.operations.clear();
  builder.program_.values.clear();
  std::vector<ValueId> new_ids;
  for (ValueId value = 0; value <= *hidden; ++value) {
    Operation operation = program.operations[value];
    for_each_operand(operation, [&](ValueId& operand) { operand = new_ids[operand]; });
    if (auto* shared = std::get_if<op::SharedAttention>(&operation)) shared->owner = new_ids[shared->owner];
    const auto [rows, width] = program.values[value];
    if (const auto* pick = std::get_if<op::PickRows>(&operation)) {
      new_ids.push_back(pick->input);
    } else {
      new_ids.push_back(builder.append(std::move(operation), rows == Rows::kPicked ? Rows::kTokens : rows, width));
    }
  }
  builder.program_.outputs = {.hidden = builder.last()};
  return builder;
}

ValueId ProgramBuilder::embed_tokens(const Weight& table, Rows rows, float scale) {
  count(table);
  return embed({table, op::Embed::Index::kToken, scale}, rows);
}

ValueId ProgramBuilder::embed_positions(const Weight& table, Rows rows) {
  return embed({table, op::Embed::Index::kPosition}, rows);
}

ValueId ProgramBuilder::norm(ValueId input, const Normalization& normalization) {
  const auto& [kind, gain, bias, epsilon] = normalization;
  const ValueShape shape = shape_of("norm", input);
  check_vector("norm", gain, shape.width);
  check_vector("norm", bias, shape.width);
  return append(op::Norm{input, kind, gain, bias, epsilon}, shape.rows, shape.width);
}

ValueId ProgramBuilder::norm_heads(ValueId input, const Normalization& normalization) {
  const auto& [kind, gain, bias, epsilon] = normalization;
  const ValueShape shape = shape_of("norm_heads", input);
  if (shape.width % gain.rows() != 0) {
    fail("norm_heads: a width of {} is not whole heads of {}", shape.width, gain.rows());
  }
  check_vector("norm_heads", gain, gain.rows());
  check_vector("norm_heads", bias, gain.rows());
  return append(op::Norm{input, kind, gain, bias, epsilon}, shape.rows, shape.width);
}

ValueId ProgramBuilder::linear(ValueId input, const Projection& projection) {
  const auto& [weight, bias] = projection;
  const ValueShape shape = shape_of("linear", input);
  if (weight.columns() != shape.width) {
    fail("linear: {} takes {} inputs, but is given {}", weight.name(), weight.columns(), shape.width);
  }
  check_vector("linear", bias, weight.rows());
  if (!weight.code_order().empty()) return linear(gather_for(input, weight), {weight.in_code_order(), bias});
  count(weight);
  return append(op::Linear{input, weight, bias}, shape.rows, weight.rows());
}

ValueId ProgramBuilder::activate(ValueId input, Activation function) {
  const ValueShape shape = shape_of("activate", input);
  return append(op::Activate{input, function}, shape.rows, shape.width);
}

ValueId ProgramBuilder::add(ValueId left, ValueId right) {
  const ValueShape shape = common_shape("add", left, right);
  return append(op::Add{left, right}, shape.rows, shape.width);
}

ValueId ProgramBuilder::multiply(ValueId left, ValueId right) {
  const ValueShape shape = common_shape("multiply", left, right);
  return append(op::Multiply{left, right}, shape.rows, shape.width);
}

ValueId ProgramBuilder::scale(ValueId input, float factor) {
  const ValueShape shape = shape_of("scale", input);
  return factor == 1 ? input : append(op::Scale{input, factor}, shape.rows, shape.width);
}

ValueId ProgramBuilder::scale_columns(ValueId input, const Weight& factors) {
  const ValueShape shape = shape_of("scale_columns", input);
  check_vector("scale_columns", factors, shape.width);
  return append(op::Slice{input, 0, shape.width, std::nullopt, factors}, shape.rows, shape.width);
}

ValueId ProgramBuilder::slice(ValueId input, int first, int width) {
  const ValueShape shape = shape_of("slice", input);
  if (first < 0 || width < 1 || first > shape.width - width) {
    fail("slice: a width of {} has no {} columns from {} on", shape.width, width, first);
  }
  return append(op::Slice{input, first, width}, shape.rows, width);
}

ValueId ProgramBuilder::head_linear(ValueId input, std::vector<Weight> weights) {
  const int width = token_width("head_linear", input);
  const std::int64_t heads = std::ssize(weights);
  if (heads == 0 || heads * weights.front().columns() != width) {
    fail("head_linear: {} weights do not cover a width of {}", heads, width);
  }
  for (const Weight& weight : weights) {
    check_projection("head_linear", {weight}, {weights.front()});
    count(weight);
  }
  const std::int64_t outputs = heads * weights.front().rows();
  return append(op::HeadLinear{input, std::move(weights)}, Rows::kTokens, outputs);
}

ValueId ProgramBuilder::experts(op::Experts experts) {
  const Routing& routing = experts.routing;
  check_routing(routing);
  const int width = token_width("experts", experts.input);
  if (const int logits = token_width("experts", experts.logits); logits != routing.logits()) {
    fail("experts: the router gives {} logits, not {}", logits, routing.logits());
  }
  if (const int needed = routing.experts + routing.slots() - routing.chosen; std::ssize(experts.experts) != needed) {
    fail("experts: there are {} experts, not {}", experts.experts.size(), needed);
  }
  const op::Experts::Expert& first = experts.experts.front();
  if (first.up.weight.columns() != width || first.down.weight.columns() != first.up.weight.rows()) {
    fail("experts: {} and {} do not fit an input of {}", first.up.weight.name(), first.down.weight.name(), width);
  }
  for (auto& [gate, up, down] : experts.experts) {
    check_projection("experts", gate, first.up);
    check_projection("experts", up, first.up);
    check_projection("experts", down, first.down);
    if (const std::vector<std::int64_t> rows = take_in_code_order(down); !rows.empty()) {
      gate = gate.gather_outputs(rows);
      up = up.gather_outputs(rows);
    }
    for (const Projection* each : {&gate, &up, &down}) count(each->weight);
  }
  const std::int64_t outputs = first.down.weight.rows();
  return append(std::move(experts), Rows::kTokens, outputs);
}

ValueId ProgramBuilder::delta_net(const op::DeltaNet& net) {
  const DeltaNetShape& shape = net.shape;
  if (shape.key_heads < 1 || shape.value_heads < 1 || shape.value_heads % shape.key_heads != 0) {
    fail("delta_net: {} value heads cannot share {} key heads evenly", shape.value_heads, shape.key_heads);
  }
  if (const int width = token_width("delta_net", net.input); width != shape.input_width()) {
    fail("delta_net: the input has width {}, not {}", width, shape.input_width());
  }
  if (net.convolution.rows() != shape.channels()) {
    fail("delta_net: {} has {} channels, not {}", net.convolution.name(), net.convolution.rows(), shape.channels());
  }
  check_vector("delta_net", net.decay_rates, shape.value_heads);
  check_vector("delta_net", net.decay_biases, shape.value_heads);
  check_vector("delta_net", net.gain, shape.value_size);
  return append(net, Rows::kTokens, shape.value_width());
}

ValueId ProgramBuilder::rotary(ValueId input, const RotaryEmbedding& embedding) {
  const auto& [head_size, pairing, rotation] = embedding;
  const int width = token_width("rotary", input);
  if (head_size < 1 || width % head_size != 0) fail("rotary: a width of {} is not whole heads of {}", width, head_size);
  if (2 * std::ssize(rotation.frequencies) > head_size) {
    fail("rotary: {} pairs do not fit in a head of {}", rotation.frequencies.size(), head_size);
  }
  if (rotation.frequencies_for(true).size() != rotation.frequencies.size()) {
    fail("rotary: there are {} long frequencies for {} pairs", rotation.long_frequencies.size(),
         rotation.frequencies.size());
  }
  return append(op::Rotary{input, head_size, pairing, rotation}, Rows::kTokens, width);
}

ValueId ProgramBuilder::attention(ValueId query, ValueId key, ValueId value, const AttentionShape& shape,
                                  const Locality& locality) {
  if (shape.kv_heads < 1 || shape.heads % shape.kv_heads != 0) {
    fail("attention: {} heads cannot share {} key heads evenly", shape.heads, shape.kv_heads);
  }
  const auto check = [&](std::string_view operand, ValueId id, std::int64_t heads) {
    const auto [rows, width] = shape_of("attention", id);
    if (width != heads * shape.head_size) {
      fail("attention: the {} has width {}, not {} heads of {}", operand, width, heads, shape.head_size);
    }
    if (rows == Rows::kPicked) fail("attention: the {} has picked rows", operand);
    return rows;
  };
  const Rows query_rows = check("query", query, shape.heads);
  const Rows key_rows = check("key", key, shape.kv_heads);
  const Rows value_rows = check("value", value, shape.kv_heads);
  if (key_rows != value_rows || (query_rows == Rows::kSource && key_rows != Rows::kSource)) {
    fail("attention: a query of {} rows cannot see keys of {} rows and values of {} rows", name_of(query_rows),
         name_of(key_rows), name_of(value_rows));
  }
  check_locality(locality, shape.heads, query_rows, key_rows);
  return append(op::Attention{query, key, value, shape, locality}, query_rows, program_.values[query].width);
}

ValueId ProgramBuilder::shared_attention(ValueId query, ValueId owner) {
  const int width = token_width("shared_attention", owner);
  const auto* attention = std::get_if<op::Attention>(&program_.operations[owner]);
  if (attention == nullptr || program_.values[attention->key].rows != Rows::kTokens) {
    fail("shared_attention: value {} is no self-attention", owner);
  }
  if (const int given = token_width("shared_attention", query); given != width) {
    fail("shared_attention: the query has width {}, not {}", given, width);
  }
  return append(op::SharedAttention{query, owner}, Rows::kTokens, width);
}

ValueId ProgramBuilder::latent_attention(const op::LatentAttention& attention) {
  const auto width = [&](ValueId value) -> std::int64_t { return token_width("latent_attention", value); };
  if (width(attention.query) != attention.heads * width(attention.latent) ||
      width(attention.rotated_query) != attention.heads * width(attention.rotated_key)) {
    fail("latent_attention: the queries are not {} heads of {} and of {}", attention.heads, width(attention.latent),
         width(attention.rotated_key));
  }
  return append(attention, Rows::kTokens, width(attention.query));
}

ValueId ProgramBuilder::pick_rows(ValueId input) {
  return append(op::PickRows{input}, Rows::kPicked, token_width("pick_rows", input));
}

ValueId ProgramBuilder::input(int width) {
  if (width < 1) fail("input: there cannot be {} columns", width);
  return append(op::Input{program_.input_width(), width}, Rows::kTokens, width);
}

void ProgramBuilder::export_value(ValueId value) {
  token_width("export_value", value);
  program_.outputs.exported.push_back(value);
}

ValueId ProgramBuilder::pool(ValueId input, std::vector<op::Pool::Mode> modes) {
  const ValueShape shape = shape_of("pool", input);
  const std::int64_t count = std::ssize(modes);
  if (shape.rows == Rows::kPicked) fail("pool: value {} has picked rows", input);
  if (count < 1 || count > op::Pool::kMostModes) fail("pool: there cannot be {} modes", count);
  return append(op::Pool{input, std::move(modes)}, Rows::kPicked, count * shape.width);
}

Program ProgramBuilder::finish(ValueId logits, const ProgramTraits& traits) const {
  if (shape_of("finish", logits).rows != Rows::kPicked || logits != std::ssize(program_.values) - 1) {
    fail("finish: the logits must be the last value, and have picked rows");
  }
  Program program = with_traits(traits);
  program.outputs.logits = logits;
  for (ValueId value = 0; value < logits; ++value) {
    const bool is_norm = std::holds_alternative<op::Norm>(program.operations[value]);
    if (is_norm && program.values[value].rows == Rows::kPicked) program.outputs.hidden = value;
  }
  check_whole_program(program);
  return program;
}

Program ProgramBuilder::finish_hidden(const ProgramTraits& traits) const {
  if (shape_of("finish", last()).rows != Rows::kSource) fail("finish: an encoder's last value must have source rows");
  Program program = with_traits(traits);
  program.outputs.hidden = last();
  check_whole_program(program);
  return program;
}

Program ProgramBuilder::finish_pooled() const {
  if (!program_.outputs.hidden || shape_of("finish", last()).rows != Rows::kPicked) {
    fail("finish: the last value must be pooled from hidden states");
  }
  Program program = program_;
  program.outputs.pooled = last();
  return program;
}

Program ProgramBuilder::with_traits(const ProgramTraits& traits) const {
  Program program = program_;
  program.max_context = traits.max_context;
  program.usual_context = traits.usual_context;
  program.short_context = traits.short_context;
  program.fits_f16 = traits.fits_f16;
  program.stored_type = static_cast<DType>(std::ranges::max_element(numbers_by_type_) - numbers_by_type_.begin());
  return program;
}

ValueId ProgramBuilder::embed(const op::Embed& embed, Rows rows) {
  if (rows == Rows::kPicked) fail("embed: {} cannot give picked rows", embed.table.name());
  return append(embed, rows, embed.table.columns());
}

ValueId ProgramBuilder::gather_for(ValueId input, const Weight& weight) {
  const std::span<const std::int32_t> order = weight.code_order();
  for (const Gather& gather : gathers_) {
    if (gather.input == input && std::ranges::equal(gather.reader.code_order(), order)) return gather.output;
  }
  const ValueShape shape = shape_of("linear", input);
  const Weight columns = Weight::from_values({"order of " + weight.name(), DType::kF32, shape.width, 1},
                                             std::vector<float>(order.begin(), order.end()));
  gathers_.push_back({input, weight, append(op::Slice{input, 0, shape.width, columns}, shape.rows, shape.width)});
  return gathers_.back().output;
}

ValueId ProgramBuilder::append(Operation operation, Rows rows, std::int64_t width) {
  if (width > std::numeric_limits<int>::max()) fail("a value cannot have a width of {}", width);
  program_.operations.push_back(std::move(operation));
  program_.values.push_back({rows, static_cast<int>(width)});
  return static_cast<ValueId>(program_.values.size() - 1);
}

ValueShape ProgramBuilder::shape_of(std::string_view operation, ValueId value) const {
  if (value < 0 || value >= std::ssize(program_.values)) fail("{}: there is no value {}", operation, value);
  return program_.values[value];
}

int ProgramBuilder::token_width(std::string_view operation, ValueId value) const {
  const ValueShape shape = shape_of(operation, value);
  if (shape.rows != Rows::kTokens) {
    fail("{}: value {} has {} rows, not one for each token", operation, value, name_of(shape.rows));
  }
  return shape.width;
}

ValueShape ProgramBuilder::common_shape(std::string_view operation, ValueId left, ValueId right) const {
  const ValueShape a = shape_of(operation, left);
  const ValueShape b = shape_of(operation, right);
  if (a.width != b.width) fail("{}: the widths {} and {} differ", operation, a.width, b.width);
  if (a.rows != b.rows) fail("{}: the operands have {} rows and {} rows", operation, name_of(a.rows), name_of(b.rows));
  return a;
}

void ProgramBuilder::count(const Weight& matrix) {
  numbers_by_type_.at(static_cast<std::size_t>(matrix.type())) += matrix.rows() * matrix.columns();
}

}  // namespace unspool
