#pragma once

#include <c10/core/ScalarType.h>

#include <array>
#include <string>
#include <string_view>

namespace repro::libtorch {

/// Python's name for the type, so that a port can be compared with its original.
inline std::string_view dtype_name(at::ScalarType type) {
  // Never destroyed, since the final state is hashed while the program exits.
  static const auto& names = *[] {
    auto* all = new std::array<std::string, c10::NumScalarTypes>;
    for (std::size_t i = 0; i < all->size(); ++i) {
      for (const char c : std::string_view(c10::toString(static_cast<at::ScalarType>(i))))
        (*all)[i] += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    }
    for (const auto& [known, name] : {std::pair(at::kByte, "uint8"),
                                      {at::kChar, "int8"},
                                      {at::kShort, "int16"},
                                      {at::kInt, "int32"},
                                      {at::kLong, "int64"},
                                      {at::kHalf, "float16"},
                                      {at::kFloat, "float32"},
                                      {at::kDouble, "float64"},
                                      {at::kComplexHalf, "complex32"},
                                      {at::kComplexFloat, "complex64"},
                                      {at::kComplexDouble, "complex128"}}) {
      (*all)[static_cast<std::size_t>(known)] = name;
    }
    return all;
  }();
  return names.at(static_cast<std::size_t>(type));
}

}  // namespace repro::libtorch
