#pragma once

// Takes JSON apart without reading its values, which so keep their digits, escapes and order.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace unspool::cli {

/// The items of an array, or the objects that follow each other in place of one. Throws InputError, naming the line.
std::vector<std::string_view> json_items(std::string_view text);

/// Whether this is a JSON object with a prompt or messages.
bool is_json_request(std::string_view text);

/// The value of the first of these keys that an object has, or nothing. Throws InputError where it is malformed.
std::string_view find_member(std::string_view object, std::span<const std::string> keys);

/// Takes the member "id" out of an object, and gives its value on one line: empty where there is none. An object that
/// is malformed stays as it is.
std::string take_id(std::string& object);

}  // namespace unspool::cli
