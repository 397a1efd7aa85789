#pragma once

namespace unspool::dispatch {

/// Other libraries share the thread's current GPU with us, so it is put back.
class CurrentDevice {
 public:
  explicit CurrentDevice(int index);
  ~CurrentDevice();
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

 private:
  int index_;
  int previous_ = 0;
};

}  // namespace unspool::dispatch
