#pragma once

#include <filesystem>

#include "repro/compare.hpp"

namespace repro::compare {

/// Compares two files of elements in logical order. Nothing where either is missing, or does not fit the type.
std::optional<Origin::Elements> compare_elements(const std::filesystem::path& a, const std::filesystem::path& b,
                                                 const Observation& type);

}  // namespace repro::compare
