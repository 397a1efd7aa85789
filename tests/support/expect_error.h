#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include "unspool/error.h"

namespace unspool::test {

/// Passes if the action throws an InputError, or for `Kind` Error one that is not, whose message holds each of the
/// parts.
template <class Kind = InputError>
testing::AssertionResult fails_with(const std::function<void()>& action, const std::vector<std::string>& parts) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    if ((dynamic_cast<const InputError*>(&error) != nullptr) != std::is_same_v<Kind, InputError>)
      return testing::AssertionFailure() << "wrong kind of error: " << message;
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos) {
        return testing::AssertionFailure() << "'" << part << "' is not in: " << message;
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace unspool::test
