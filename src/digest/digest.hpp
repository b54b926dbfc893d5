// From a tensor's values, in logical order, to its digest and sketch. docs/digest.md has the definition.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "digest/dtype.hpp"
#include "digest/kernel.hpp"
#include "digest/sketch.hpp"

namespace repro::digest {

using Shape = std::span<const std::int64_t>;

/// Plain XXH3-64, for names and checksums.
std::uint64_t hash_bytes(std::span<const std::byte> bytes);
std::uint64_t hash_text(std::string_view text);

/// What a digest has of the dtype and the shape.
std::uint64_t hash_type(const DType& dtype, Shape shape);

/// What to compute beside the digest.
struct Extras {
  std::optional<std::uint64_t> sketch_key{};  // has no effect unless the dtype is floating
  bool samples = false;
  bool in_parallel = false;  // on the threads of team.hpp, where the tensor is large enough; the bits are the same
};

struct Summary {
  std::uint64_t digest = 0;
  std::optional<Sketch> sketch;
  std::optional<std::uint64_t> samples;  // the sum of the digests of the slices along the first dimension
  std::optional<std::uint64_t> value;    // the bits of a lone element of up to 8 bytes
};

/// Takes a tensor in any number of pieces of whole elements, and holds one block of it at a time.
class Hasher {
 public:
  Hasher(const DType& dtype, Shape shape, const Extras& extras = {}, const Kernel& kernel = fastest_kernel());

  void add(std::span<const std::byte> bytes);
  /// Adds a piece in logical order. Strides count elements, and may be zero or negative.
  void add(const void* data, Shape shape, Shape strides);
  Summary finish();
  /// For a caller that has such a guard already: each costs as much as hashing a small tensor.
  Summary finish(const PlainArithmetic& guard);

 private:
  /// Cuts bytes into blocks, and adds up their hashes.
  class Blocks {
   public:
    explicit Blocks(const Kernel& kernel) : kernel_(&kernel) {}
    void add(std::span<const std::byte> bytes, Sketcher* sketcher);
    /// Takes as many whole runs of the sketch as it can share among threads, and returns the bytes that are left.
    std::span<const std::byte> add_in_parallel(std::span<const std::byte> bytes, Sketcher* sketcher);
    /// Returns the hash of all that was added, and starts anew.
    std::uint64_t finish(Sketcher* sketcher);
    [[nodiscard]] std::uint64_t size() const { return size_; }
    [[nodiscard]] std::uint64_t first_word() const;

   private:
    void hash_block(const std::byte* block, std::size_t size);

    const Kernel* kernel_;
    std::uint64_t size_ = 0;
    std::uint64_t count_ = 0;
    std::uint64_t sum_ = 0;
    alignas(64) std::array<std::byte, block_bytes> buffer_;
  };

  void add_samples(std::span<const std::byte> bytes);

  std::size_t element_size_;
  bool lone_element_;
  bool in_parallel_;
  std::uint64_t type_;
  std::uint64_t sample_type_ = 0;
  std::uint64_t sample_size_ = 0;
  std::optional<std::uint64_t> samples_;
  std::optional<Sketcher> sketcher_;
  Blocks whole_;
  Blocks sample_;
};

/// The digest of contiguous data.
std::uint64_t digest_of(const DType& dtype, Shape shape, std::span<const std::byte> bytes);

}  // namespace repro::digest
