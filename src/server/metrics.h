#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/protocols/service.h"

namespace unspool::server {

/// The status of a request whose client left before the end. No client ever receives it.
inline constexpr int kClientLeft = 499;

class Histogram {
 public:
  void add(double seconds);
  void print(std::string& text, std::string_view name, std::string_view help) const;

 private:
  static constexpr std::array kBounds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                      0.5,   1.,     2.5,   5.,   10.,   30.,  60.};

  std::array<std::int64_t, kBounds.size()> at_most_{};
  std::int64_t count_ = 0;
  double sum_ = 0;
};

struct ModelGauges {
  std::string_view name;
  std::string_view task;
  int queued = 0;
  EngineStats engine;
};

struct Gauges {
  bool ready = false;
  int connections = 0;
  /// Empty while they load.
  std::vector<ModelGauges> models;
};

/// Every label is a model's name or static text from a small set, so that no client can make the metrics grow.
class Metrics {
 public:
  void add(const Summary& summary);
  /// In Prometheus's text format.
  std::string print(const Gauges& gauges) const;

 private:
  std::map<std::pair<std::string_view, int>, std::int64_t> requests_;
  std::map<std::string_view, std::int64_t> errors_;
  Histogram first_token_, total_;
};

}  // namespace unspool::server
