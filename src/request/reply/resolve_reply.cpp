#include "request/reply/resolve_reply.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "request/reply/reply_grammar.h"

namespace unspool {

Settings resolve_chat_settings(EncodedRequest encoded, const text::Tokenizer& tokenizer, const ModelDefaults& defaults,
                               const ModelLimits& limits) {
  if (!encoded.chat) return resolve_settings(std::move(encoded), defaults, limits);
  const Request& request = encoded.request;
  ReplyPlan plan =
      plan_reply(request, recognise_format(encoded.chat->source, tokenizer), encoded.chat->text, tokenizer);
  std::erase_if(encoded.end_tokens, [&](TokenId token) { return std::ranges::count(plan.markers, token) > 0; });
  for (const std::string_view name : plan.format.enders) {
    if (const std::optional<TokenId> token = tokenizer.find_marker(name)) encoded.end_tokens.push_back(*token);
  }

  Settings settings = resolve_settings(std::move(encoded), defaults, limits);
  if (std::optional<ConstraintSource> source = write_reply_grammar(request, plan, tokenizer)) {
    constrain(settings, std::move(*source));
  }
  if (!plan.needs_parser()) return settings;
  if (settings.beams && !settings.stop.empty()) {
    refuse_param("num_beams", "num_beams {} does not work with stop in a chat with a model that reasons; leave one out",
                 settings.beams->width);
  }
  plan.id_seed = id_seed_of(settings.prompt, settings.seed.value_or(0));
  settings.reply = std::make_shared<const ReplyPlan>(std::move(plan));
  return settings;
}

}  // namespace unspool
