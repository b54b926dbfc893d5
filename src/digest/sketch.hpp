// A few numbers from which the distance between two tensors can be estimated. docs/digest.md has the definition.
#pragma once

#include <array>
#include <cfenv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "digest/dtype.hpp"
#include "digest/kernel.hpp"

namespace repro::digest {

/// Tiles add up in runs, and runs into the total, so that threads can share a tensor and keep the order.
inline constexpr std::uint64_t tiles_per_run = 16;

struct Sketch {
  std::array<double, 8> sums{};
  double squares = 0;
  std::uint64_t non_finite = 0;  // these count as zero in the sums

  Sketch& operator+=(const Sketch& other);
  bool operator==(const Sketch&) const = default;
};

/// An estimate of |a - b| / max(|a|, |b|) in the Euclidean norm; nothing where the sums overflowed.
std::optional<double> relative_distance(const Sketch& a, const Sketch& b);

/// Sketches the values of one floating-point tensor, in order.
class Sketcher {
 public:
  Sketcher(const DType& dtype, std::uint64_t key, const Kernel& kernel);

  /// Every call but the last must give whole tiles.
  void add(std::span<const std::byte> bytes);
  [[nodiscard]] Sketch result() const;

  // Between two runs, the next ones can be sketched apart, and then added in order.
  [[nodiscard]] std::size_t run_bytes() const { return tiles_per_run * tile_values * value_size_; }
  [[nodiscard]] Sketcher for_run(std::uint64_t runs_ahead) const;
  void add_run(const Sketch& run);

 private:
  template <typename Real>
  void add_tile(const void* values, std::size_t count);

  Encoding encoding_;
  std::size_t value_size_;
  std::uint64_t key_;
  const Kernel* kernel_;
  std::uint64_t tiles_ = 0;
  Sketch run_;
  Sketch total_;
};

/// Default rounding, subnormals on and traps off, while it lives; then the program's own mode and flags again.
class PlainArithmetic {
 public:
  PlainArithmetic();
  ~PlainArithmetic();
  PlainArithmetic(const PlainArithmetic&) = delete;
  PlainArithmetic& operator=(const PlainArithmetic&) = delete;

 private:
#ifdef __x86_64__
  unsigned saved_;
#else
  std::fenv_t saved_{};
#endif
};

}  // namespace repro::digest
