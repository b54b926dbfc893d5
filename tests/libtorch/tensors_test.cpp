#include "libtorch/testing.hpp"

namespace repro::test {
namespace {

/// What the log holds for a tensor: its value, its digest, or "unhashed".
std::string recorded(const torch::Tensor& tensor) {
  Recorder("tensor.h5", {.force = true}).record("x", tensor);
  return value_at("tensor.h5", 0, Channel::metric, "x");
}

torch::Tensor random_bits(at::IntArrayRef shape, at::ScalarType type) {
  if (type == torch::kBool) return torch::rand(shape) > 0.5;
  auto sizes = shape.vec();
  sizes.back() *= static_cast<std::int64_t>(c10::elementSize(type));
  return torch::randint(256, sizes, torch::kByte).view(type);
}

}  // namespace

TEST_CASE("every dtype is hashed: a changed bit counts, and the layout does not") {
  const Scratch scratch;
  const auto type =
      GENERATE(torch::kBool, torch::kByte, torch::kChar, torch::kShort, torch::kInt, torch::kLong, at::kUInt16,
               at::kUInt32, at::kUInt64, torch::kHalf, torch::kBFloat16, torch::kFloat, torch::kDouble,
               at::kComplexHalf, at::kComplexFloat, at::kComplexDouble, at::kFloat8_e4m3fn, at::kFloat8_e5m2,
               at::kFloat8_e4m3fnuz, at::kFloat8_e5m2fnuz, at::kBits16);
  CAPTURE(type);
  torch::manual_seed(0);
  const auto tensor = random_bits({2, 3, 40, 50}, type);
  const auto digest = recorded(tensor);
  REQUIRE(digest != "unhashed");
  CHECK(recorded(tensor.contiguous(at::MemoryFormat::ChannelsLast)) == digest);
  const auto part = tensor.slice(2, 1, 40, 3).transpose(0, 3);
  CHECK(recorded(part) == recorded(part.contiguous()));
  static_cast<std::uint8_t*>(tensor.data_ptr())[tensor.nbytes() - 1] ^= 1U;
  CHECK(recorded(tensor) != digest);
}

TEST_CASE("every narrow float has the value that LibTorch gives it") {
  const auto [name, type] = GENERATE(table<std::string, at::ScalarType>({{"float16", torch::kHalf},
                                                                         {"bfloat16", torch::kBFloat16},
                                                                         {"float8_e4m3fn", at::kFloat8_e4m3fn},
                                                                         {"float8_e4m3fnuz", at::kFloat8_e4m3fnuz},
                                                                         {"float8_e5m2", at::kFloat8_e5m2},
                                                                         {"float8_e5m2fnuz", at::kFloat8_e5m2fnuz}}));
  const auto dtype = the(digest::find_dtype(name));
  const std::int64_t count = dtype.size == 1 ? 256 : 65536;
  const auto theirs =
      torch::arange(count).to(dtype.size == 1 ? torch::kByte : torch::kShort).view(type).to(torch::kFloat);
  int wrong = 0;
  for (std::int64_t bits = 0; bits < count; ++bits) {
    const double ours = the(digest::as_number(dtype, bits));
    const double expected = theirs.const_data_ptr<float>()[bits];
    wrong += ours == expected || (std::isnan(ours) && std::isnan(expected)) ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("views are hashed by their values") {
  const Scratch scratch;
  torch::manual_seed(0);
  const auto row = torch::randn({1, 5});
  CHECK(recorded(row.expand({3, 5})) == recorded(row.repeat({3, 1})));
  CHECK(recorded(torch::empty({0, 3})) != recorded(torch::empty({0, 4})));
  CHECK(recorded(torch::_efficientzerotensor({4})) == recorded(torch::zeros({4})));
  CHECK(recorded(torch::_neg_view(row)) == recorded(-row));
  CHECK(recorded(torch::tensor(0.5F)) == "0.5");
  CHECK(recorded(torch::Tensor()) == "undefined");
  // Larger than one piece, so that it is copied in parts, as a tensor on a GPU is.
  const auto large = torch::randn({3, 1100, 1000}, at::kComplexFloat).transpose(1, 2);
  CHECK(recorded(large.conj()) == recorded(large.conj_physical()));
  CHECK(recorded(large.conj()) != recorded(large));
}

TEST_CASE("sparse, quantized, nested and oneDNN tensors are hashed whole") {
  const Scratch scratch;
  using Convert = torch::Tensor (*)(const torch::Tensor&);
  const auto convert = GENERATE(
      as<Convert>{}, [](const torch::Tensor& t) { return t.to_sparse(); },
      [](const torch::Tensor& t) { return t.to_sparse_csr(); },
      [](const torch::Tensor& t) { return t.to_sparse_csc(); },
      [](const torch::Tensor& t) { return t.to_sparse_bsr({1, 1}); },
      [](const torch::Tensor& t) { return torch::quantize_per_tensor(t, 0.5, 0, at::kQInt8); },
      [](const torch::Tensor& t) { return at::_nested_tensor_from_tensor_list({t[0], t[1].slice(0, 1)}); },
      [](const torch::Tensor& t) { return at::hasMKLDNN() ? t.to_mkldnn() : t; });
  const auto digest = [&](std::initializer_list<float> values) {
    return recorded(convert(torch::tensor(at::ArrayRef<float>(values)).view({2, 2})));
  };
  REQUIRE(digest({1, 0, 0, 2}) != "unhashed");
  CHECK(digest({1, 0, 0, 2}) == digest({1, 0, 0, 2}));
  CHECK(digest({1, 0, 0, 2}) != digest({1, 0, 0, 3}));
  CHECK(digest({1, 0, 0, 2}) != digest({0, 1, 0, 2}));
}

TEST_CASE("the order of a sparse tensor's indices does not count, and the tensor is left as it was") {
  const Scratch scratch;
  const auto loose = torch::sparse_coo_tensor(torch::tensor({{2, 0, 2}}), torch::tensor({1.0F, 2.0F, 3.0F}), {4});
  CHECK(recorded(loose) == recorded(torch::tensor({2.0F, 0.0F, 4.0F, 0.0F}).to_sparse()));
  CHECK_FALSE(loose.is_coalesced());
}

TEST_CASE("what has no values is reported") {
  const Scratch scratch;
  const auto freed = torch::ones({8});
  freed.storage().unsafeGetStorageImpl()->reset();
  CHECK(recorded(freed) == "unhashed");
  CHECK(recorded(torch::empty({8}, torch::kMeta)) == "unhashed");
  CHECK_THAT(unwrapped(run({REPRO_TOOL, "show", "tensor.h5"}).out),
             ContainsSubstring("could not be hashed") && ContainsSubstring("meta device"));
}

}  // namespace repro::test
