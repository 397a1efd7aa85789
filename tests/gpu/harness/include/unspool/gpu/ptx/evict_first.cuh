#pragma once

namespace unspool::gpu::ptx {

template <class T>
T load_once(const T* from) {
  return *from;
}

template <class T>
void store_once(T* to, T value) {
  *to = value;
}

}  // namespace unspool::gpu::ptx
