#include "c_api/status.h"

#include <exception>
#include <new>

namespace unspool::c_api {
namespace {

/// The exception owns both texts, so keeping them allocates nothing and cannot fail.
struct LastError {
  std::exception_ptr owner;
  const char* message = "";
  const char* param = "";
};

thread_local LastError last_error;

}  // namespace

unspool_status keep_error() noexcept {
  last_error = {std::current_exception()};
  const auto keep = [](unspool_status status, const char* message) {
    last_error.message = message;
    return status;
  };
  try {
    throw;
  } catch (const InputError& error) {
    last_error.param = error.param().c_str();
    return keep(UNSPOOL_INVALID_ARGUMENT, error.what());
  } catch (const NoGpu& error) {
    return keep(UNSPOOL_NO_GPU, error.what());
  } catch (const Timeout& error) {
    return keep(UNSPOOL_TIMEOUT, error.what());
  } catch (const std::bad_alloc&) {
    return keep(UNSPOOL_OUT_OF_MEMORY, "the host has too little memory");
  } catch (const std::exception& error) {
    return keep(UNSPOOL_FAILED, error.what());
  } catch (...) {
    return keep(UNSPOOL_FAILED, "an exception of unknown type was thrown");
  }
}

void forget_error() noexcept { last_error = {}; }

}  // namespace unspool::c_api

const char* unspool_last_error() { return unspool::c_api::last_error.message; }

const char* unspool_last_error_param() { return unspool::c_api::last_error.param; }
