#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace unspool {

/// A failure at run time: the network, the disk, the device, or too little memory.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Something that the caller gave is wrong: an option, a request field, or the content of a file.
class InputError : public Error {
 public:
  explicit InputError(const std::string& message, std::string param = {}) : Error(message), param_(std::move(param)) {}

  /// The request field or option at fault, or empty where there is none.
  const std::string& param() const noexcept { return param_; }

 private:
  std::string param_;
};

}  // namespace unspool
