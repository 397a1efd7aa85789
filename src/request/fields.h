#pragma once

#include <span>
#include <string_view>

#include "base/json.h"
#include "request/model_settings.h"
#include "unspool/request.h"

namespace unspool {

/// A row of the one table that JSONL lines, flags and generation_config.json are all read through.
struct Field {
  struct Access {
    void (*read)(std::string_view name, const Json& value, Request& request);
    bool (*is_set)(const Request& request);
  };

  RequestField about;
  Access access;
  /// Its key in generation_config.json, if it has one. Where that gives a neutral value, a wrong value in the file
  /// stops only the requests that it would act on. Otherwise it stops the model from loading.
  ModelSetting in_model;
};

std::span<const Field> field_table();

/// Whether the request sets this field or switches it off, so that the model's value does not count.
bool overrides(const Request& request, std::string_view field);

bool is_neutral(const ModelSetting& setting, const Json& value);

}  // namespace unspool
