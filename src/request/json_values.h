#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "unspool/request.h"

namespace unspool {

/// For a message: short, and in ASCII so that it can be cut anywhere.
std::string quote_value(const Json& value);

/// Each reads the value of the field `name`, and throws InputError, naming it, for another type.
void read_value(std::string_view name, const Json& value, bool& to);
void read_value(std::string_view name, const Json& value, std::optional<bool>& to);
void read_value(std::string_view name, const Json& value, std::string& to);
void read_value(std::string_view name, const Json& value, std::optional<std::string>& to);
void read_value(std::string_view name, const Json& value, std::vector<ContextFile>& to);
void read_value(std::string_view name, const Json& value, std::optional<int>& to);
void read_value(std::string_view name, const Json& value, std::optional<std::uint64_t>& to);
void read_value(std::string_view name, const Json& value, std::optional<double>& to);
void read_value(std::string_view name, const Json& value, std::optional<EarlyStopping>& to);
void read_value(std::string_view name, const Json& value, std::optional<std::vector<std::string>>& to);
void read_value(std::string_view name, const Json& value, std::optional<std::vector<BadWord>>& to);
void read_value(std::string_view name, const Json& value, std::optional<std::map<TokenId, double>>& to);
void read_value(std::string_view name, const Json& value, std::vector<TokenId>& to);
void read_value(std::string_view name, const Json& value, std::optional<std::vector<TokenId>>& to);
void read_value(std::string_view name, const Json& value, Prompt& to);

/// The value that the words of a command line stand for. There is one word, unless the field repeats.
Json value_of_words(const RequestField& field, std::span<const std::string> words);

}  // namespace unspool
