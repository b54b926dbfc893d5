// Torch's older format: five pickles, and then each storage. Unlike the newer one, it needs no zip archive.
// Torch 2.16 loads it only with `weights_only=False`.
#include "commands/torch_file.hpp"

#include <fmt/format.h>

#include <fstream>

#include "compare/source/traced_operators.hpp"

namespace repro::commands {
namespace {

using namespace std::string_literals;

std::string little_endian(auto number) { return {reinterpret_cast<const char*>(&number), sizeof number}; }

std::string pickled_number(std::int64_t number) { return "\x8a\x08" + little_endian(number); }

std::string pickled_text(const std::string& text) {
  return "X" + little_endian(static_cast<std::uint32_t>(text.size())) + text;
}

std::string pickled_tuple(const std::vector<std::int64_t>& numbers) {
  std::string items;
  for (const auto number : numbers) items += pickled_number(number);
  return "(" + items + "t";
}

std::string whole_pickle(const std::string& body) { return "\x80\x02" + body + "."; }

}  // namespace

bool write_torch_file(const std::filesystem::path& path, const Observation& type,
                      const std::map<std::string, std::filesystem::path>& tensors) {
  static const std::map<std::string, std::string> storages{{"float64", "Double"},
                                                           {"float32", "Float"},
                                                           {"float16", "Half"},
                                                           {"bfloat16", "BFloat16"},
                                                           {"int64", "Long"},
                                                           {"int32", "Int"},
                                                           {"int16", "Short"},
                                                           {"int8", "Char"},
                                                           {"uint8", "Byte"},
                                                           {"bool", "Bool"},
                                                           {"complex64", "ComplexFloat"},
                                                           {"complex128", "ComplexDouble"}};
  const auto storage = storages.find(type.dtype);
  if (storage == storages.end()) return false;
  const auto sizes = compare::sizes_of(type.shape);
  const auto count = compare::element_count(type.shape);
  std::vector<std::int64_t> strides(sizes.size(), 1);
  for (auto i = std::ssize(sizes) - 2; i >= 0; --i) strides[i] = strides[i + 1] * sizes[i + 1];

  std::string items;
  std::string keys;
  for (const auto& [name, file] : tensors) {
    const auto key = pickled_text(name);
    const auto values = fmt::format("({}ctorch\n{}Storage\n{}{}{}NtQ", pickled_text("storage"), storage->second, key,
                                    pickled_text("cpu"), pickled_number(count));
    items += fmt::format("{}ctorch._utils\n_rebuild_tensor\n({}{}{}{}tR", key, values, pickled_number(0),
                         pickled_tuple(sizes), pickled_tuple(strides));
    keys += key;
  }
  const auto magic_number = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"s;
  constexpr int version = 1001;
  std::ofstream out(path, std::ios::binary);
  permissions(path, std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
  out << whole_pickle(magic_number) << whole_pickle(pickled_number(version)) << whole_pickle("}")
      << whole_pickle("}(" + items + "u") << whole_pickle("](" + keys + "e");
  for (const auto& [name, file] : tensors) out << little_endian(count) << std::ifstream(file, std::ios::binary).rdbuf();
  return static_cast<bool>(out.flush());
}

}  // namespace repro::commands
