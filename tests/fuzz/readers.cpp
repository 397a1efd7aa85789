#include "fuzz/readers.h"

#include <sys/mman.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/utf8.h"
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/formats/torch_file.h"
#include "checkpoint/gguf/gguf_types.h"
#include "doctor/binary/device_code.h"
#include "jinja/template.h"
#include "jinja/values/budget.h"

namespace unspool::fuzz {
namespace {

void read_values(const TensorTable& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.type.weight_type) continue;
    const std::size_t bytes = tensor.to_floats().size() * tensor.type.bytes;
    // A dense tensor is used where it lies, with no further check against its storage.
    if (bytes > 0 && (tensor.is_row_major() || tensor.is_column_major()) &&
        tensor.offset * tensor.type.bytes + bytes > tensor.storage.read().size()) {
      fail("tensor {} leaves its storage", name);
    }
  }
}

void read_torch(std::string_view file) { read_values(read_torch_file(file, "file")); }
void read_safe(std::string_view file) { read_values(read_safetensors(file, "file")); }

void read_gguf(std::string_view content) {
  // GgufFile maps its file, so it gets one in memory.
  static const std::string path = fmt::format("/proc/self/fd/{}", ::memfd_create("gguf", 0));
  if (!(std::ofstream(path, std::ios::binary) << content)) fail("cannot write {}", path);
  const GgufFile file(path);
  for (const std::string_view key : file.keys()) {
    if (file.is_number(key)) {
      file.number(key);
    } else if (!file.is_array(key)) {
      file.text(key);
    } else {
      try {
        file.numbers(key);
      } catch (const InputError&) {
        file.texts(key);
      }
    }
  }
  for (const auto& [name, tensor] : file.tensors()) gguf_weight(std::string(name), tensor).to_floats();
}

void read_elf(std::string_view file) {
  const Bytes bytes(file);
  const doctor::DeviceCode code = doctor::read_device_code(bytes);
  doctor::list_targets(code.fatbins);
  doctor::fit_of(code.fatbins, 90);
  if (doctor::ElfFile::has_magic(bytes)) doctor::ElfFile(bytes).dynamic();
}

void read_template(std::string_view file) {
  static const auto variables = nlohmann::ordered_json::parse(R"({"messages": [
      {"role": "user", "content": " H\u00e9 <b>\n"}, {"role": "assistant", "content": "", "calls": [{"a": 1.5, "b": null}]}]})");
  const jinja::Rendered rendered = jinja::Template(file).render({}, variables, {.steps = 100'000, .bytes = 1 << 20});
  if (text::valid_prefix_size(rendered.text) != rendered.text.size()) fail("the text is not UTF-8");
  if (jinja::thread_budget.bytes_held != 0) fail("a value outlives its rendering");
  std::size_t free_from = 0;
  for (const jinja::Range& range : rendered.untrusted) {
    if (range.begin < free_from || range.end <= range.begin || range.end > rendered.text.size()) fail("a bad range");
    free_from = range.end + 1;
  }
}

template <void (*Read)(std::string_view)>
bool accepts(std::string_view file) {
  try {
    Read(file);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

Reader find_reader(std::string_view name) {
  if (name == "torch-zip" || name == "torch-legacy") return accepts<read_torch>;
  if (name == "safetensors") return accepts<read_safe>;
  if (name == "gguf") return accepts<read_gguf>;
  if (name == "elf") return accepts<read_elf>;
  if (name == "jinja") return accepts<read_template>;
  refuse("there is no reader '{}'", name);
}

}  // namespace unspool::fuzz
