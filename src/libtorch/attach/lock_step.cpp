#include "libtorch/attach/lock_step.hpp"

#include <unistd.h>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/api/module.h>

#include <cstdlib>

#include "common/system.hpp"
#include "libtorch/adapter/exiting.hpp"
#include "libtorch/adapter/recorder_lock.hpp"
#include "libtorch/adapter/runtime.hpp"
#include "libtorch/attach/evaluations.hpp"
#include "log/command_text.hpp"
#include "repro/error.hpp"

namespace repro::attach {
namespace {

using c10::IValue;
using Values = std::vector<IValue>;

// The one that is under way in this thread: its name and its arguments.
thread_local IValue draw;

IValue tuple_of(Values values) { return c10::ivalue::Tuple::create(std::move(values)); }

bool is_plain(const at::Tensor& tensor) { return tensor.defined() && tensor.has_storage() && !tensor.is_quantized(); }

IValue copy_of(const at::Tensor& tensor) {
  if (!is_plain(tensor)) return {};
  const auto copy = at::empty(tensor.sizes(), at::TensorOptions(tensor.scalar_type()));
  libtorch::with_streams(tensor.device(), [&] { copy.copy_(tensor.detach()); });
  return copy;
}

IValue copies_of_tensors_in(std::span<const IValue> values) {
  Values copies;
  for (const auto& value : values) {
    value.visit([&](const IValue& part) {
      if (part.isTensor() && is_plain(part.toTensor())) copies.push_back(copy_of(part.toTensor()));
      return false;
    });
  }
  return tuple_of(std::move(copies));
}

/// None for anything but numbers.
IValue plain_argument(const IValue& input) {
  if (input.isIntList()) return tuple_of(input.toListRef().vec());
  return input.isInt() || input.isDouble() || input.isBool() ? input : IValue();
}

/// Past the version counter, since it may be in the graph already.
void overwrite(const at::Tensor& tensor, const IValue& values) {
  if (!values.isTensor()) return;
  const c10::InferenceMode mode(tensor.is_inference());
  tensor.variable_data().copy_(values.toTensor());
}

bool adds_bias(const libtorch::Operator& call, const void* bias) {
  if (!call.name.starts_with("aten::add") || call.inputs.size() < 2 || !call.inputs[1].isTensor()) return false;
  const auto& added = call.inputs[1].toTensor();
  return is_plain(added) && added.const_data_ptr() == bias;
}

std::string path_of(const ModuleLayout::Slot& slot) {
  const auto dot = slot.name.rfind('.');
  return dot == std::string::npos ? "" : slot.name.substr(0, dot);
}

/// By torch's own schemas, as in Python.
bool draws(std::string_view name) {
  static const auto names = [] {
    std::set<std::string, std::less<>> found;
    for (const auto& it : c10::Dispatcher::singleton().getAllOpNames()) {
      const auto handle = c10::Dispatcher::singleton().findSchema(it);
      if (handle && handle->schema().argumentIndexWithName("generator")) found.insert({it.name, it.name + "_like"});
    }
    return found;
  }();
  return names.contains(name);
}

bool is_b() { return environment_variable("REPRO_LOCK_STEP_ROLE") == "b"; }

bool may_use_tf32(const ModuleLayout::Slot& slot) {
  const auto tensor = slot.tensor.lock();
  return tensor.defined() && libtorch::may_use_tf32(tensor);
}

}  // namespace

template <typename Action>
void LockStep::attempt(Action action) noexcept try {
  if (!has_ended_) action();
} catch (const std::exception& error) {
  give_up(error.what());
}

void LockStep::give_up(std::string_view reason) noexcept try {
  if (!std::exchange(has_ended_, true))
    write_file_atomically(folder_ / "problem-port.txt", log::masked_message(std::string(reason)));
} catch (const std::exception&) {
  // There is no other way left to tell the check.
  std::abort();
}

void LockStep::end() {
  has_ended_ = true;
  if (const auto link = std::move(link_)) link->end();
}

IValue LockStep::ask(Values message) {
  if (!link_) {
    if (!is_b()) {
      write_file_atomically(folder_ / "a.follows", "");
      throw Error("both programs are C++ or run a compiled package, and one must be Python with modules");
    }
    link_ = std::make_unique<PortLink>(folder_);
  }
  return link_->ask(std::move(message));
}

IValue LockStep::show_state(const char* kind, std::int64_t model) {
  Values names;
  Values tensors;
  Values are_buffers;
  for (const auto& slot : models_[model]->slots()) {
    if (const auto tensor = slot.tensor.lock(); is_plain(tensor)) {
      names.emplace_back(slot.name);
      tensors.push_back(copy_of(tensor));
      are_buffers.emplace_back(slot.is_buffer);
    }
  }
  return ask({kind, model, tuple_of(names), tuple_of(tensors), tuple_of(are_buffers)});
}

/// Gives it A's weights, once in each step, and returns its number.
std::int64_t LockStep::begin_model(const std::shared_ptr<ModuleLayout>& model) {
  const std::int64_t number = std::ranges::find(models_, model) - models_.begin();
  if (models_.empty()) thread_ = std::this_thread::get_id();
  if (thread_ != std::this_thread::get_id()) throw Error("several threads run models");
  if (number == std::ssize(models_)) models_.push_back(model);
  if (!begun_.insert(number).second) return number;
  if (std::ranges::any_of(model->slots(), may_use_tf32))
    ask({"tf32", libtorch::multiplies_in_tf32(), libtorch::convolves_in_tf32()});
  const auto given = show_state("state", number);
  std::size_t next = 0;
  for (const auto& slot : model->slots()) {
    if (const auto tensor = slot.tensor.lock(); is_plain(tensor))
      overwrite(tensor, given.toTupleRef().elements().at(next++));
  }
  return number;
}

/// A TorchScript module that has not been called may only have lent its weights to the port.
std::vector<std::shared_ptr<ModuleLayout>> LockStep::models_that_may_run() const {
  auto models = catalog_->roots();
  std::erase_if(models, [&](const auto& it) { return it->is_script() && std::ranges::count(models_, it) == 0; });
  return models;
}

/// Weights are known by their memory, since a layer may be given a view of one.
std::optional<LockStep::Layer> LockStep::layer_of(const libtorch::Operator& call) const {
  std::vector<at::Tensor> inputs;
  for (const auto& input : call.inputs) {
    libtorch::for_each_tensor(input, [&](const at::Tensor& it) {
      if (is_plain(it)) inputs.push_back(it);
    });
  }
  std::optional<Layer> layer;
  for (const auto& model : models_that_may_run()) {
    for (const auto& slot : model->slots()) {
      const auto tensor = slot.tensor.lock();
      if (!is_plain(tensor)) continue;
      const auto* memory = tensor.const_data_ptr();
      const bool is_input = std::erase_if(inputs, [&](const auto& it) { return it.const_data_ptr() == memory; }) > 0;
      if (is_input && !layer && !slot.is_buffer) layer = {model, path_of(slot), std::string(call.name)};
      const bool is_of_the_layer = layer && layer->model == model && layer->path == path_of(slot);
      if (!is_input && is_of_the_layer && slot.name.ends_with("bias")) layer->awaited_bias = memory;
    }
  }
  if (!layer || inputs.empty()) return std::nullopt;
  layer->inputs = copies_of_tensors_in(Values(inputs.begin(), inputs.end()));
  std::ranges::transform(call.inputs, std::back_inserter(layer->arguments), plain_argument);
  return layer;
}

void LockStep::follow_dropout(const libtorch::Operator& call) {
  // They are the tensor, the probability, and whether the module trains.
  const auto inputs = call.inputs;
  const bool may_drop = inputs.size() == 3 && inputs[1].isDouble() && inputs[1].toDouble() != 0;
  if (!may_drop || models_that_may_run().empty()) return;
  auto generator = at::detail::getDefaultCPUGenerator();
  if (const auto state = ask({"dropout", inputs[2]}); state.isTensor()) generator.set_state(state.toTensor());
}

/// None where it does not draw, or fills a weight. A loader's threads draw in no fixed order.
IValue LockStep::draw_of(const libtorch::Operator& call) const {
  const bool is_own_thread = models_.empty() ? is_main_thread() : thread_ == std::this_thread::get_id();
  if (!is_own_thread || !draws(call.name) || !is_b()) return {};
  if (call.is_in_place() && call.inputs.front().toTensor().requires_grad()) return {};
  Values arguments;
  for (const auto& it : call.inputs) arguments.push_back(it.isTensor() ? copy_of(it.toTensor()) : plain_argument(it));
  return tuple_of({std::string(call.name), tuple_of(std::move(arguments))});
}

bool LockStep::before_operator(const libtorch::Operator& call) noexcept {
  attempt([&] {
    const auto own_inputs = call.inputs.slice(call.inputs.size() - std::min(call.own_inputs, call.inputs.size()));
    const libtorch::Operator own{call.name, own_inputs};
    if (layer_ && adds_bias(own, layer_->awaited_bias)) {
      layer_->awaited_bias = nullptr;
      return;
    }
    const bool may_be_layer = is_layer(own.name) || own.name == "aten::_convolution";
    layer_ = may_be_layer ? layer_of(own) : std::nullopt;
    if (layer_) begin_model(layer_->model);
    if (own.name.find("dropout") != std::string_view::npos) follow_dropout(own);
    draw = draw_of(own);
  });
  return layer_ || !draw.isNone() || (thread_ == std::this_thread::get_id() && size_of_output_ > 0);
}

void LockStep::after_operator(std::span<const IValue> outputs) noexcept {
  attempt([&] {
    if (outputs.empty() || !outputs[0].isTensor() || !is_plain(outputs[0].toTensor())) return;
    const auto& output = outputs[0].toTensor();
    if (layer_ && !layer_->awaited_bias) {
      const auto layer = std::move(*layer_);
      layer_.reset();
      return show_layer(layer, outputs);
    }
    if (!draw.isNone()) overwrite(output, ask({"draw", std::exchange(draw, {}), copy_of(output)}));
    if (output.is_floating_point() && output.numel() == size_of_output_) ask({"output", copy_of(output)});
  });
}

void LockStep::show_layer(const Layer& layer, std::span<const IValue> outputs) {
  const auto answer = ask({"layer", begin_model(layer.model), c10::GradMode::is_enabled(), layer.path, layer.call,
                           tuple_of(layer.arguments), layer.inputs, copies_of_tensors_in(outputs)});
  const auto& parts = answer.toTupleRef().elements();
  size_of_output_ = parts[0].toInt();
  const auto& given = parts[1].toTupleRef().elements();
  for (std::size_t i = 0; i < given.size(); ++i) overwrite(outputs[i].toTensor(), given[i]);
  const auto& output = outputs[0].toTensor();
  const auto visit = parts[2];
  if (visit.isNone() || !output.requires_grad()) return;
  output.register_hook([this, visit](at::Tensor gradient) { return exchange_gradient(visit, std::move(gradient)); });
}

at::Tensor LockStep::exchange_gradient(const IValue& visit, at::Tensor gradient) noexcept {
  const libtorch::RecorderLock lock;
  if (!lock || !is_plain(gradient)) return gradient;
  attempt([&] {
    const auto given = ask({"gradient", visit, copy_of(gradient)});
    if (given.isTensor()) gradient = given.toTensor().to(gradient.device());
  });
  return gradient;
}

void LockStep::before_method(const torch::jit::Method& method, std::span<const IValue> arguments) noexcept {
  attempt([&] {
    const auto model = begin_model(catalog_->add(method.owner()._ivalue()));
    ask({"method", model, c10::GradMode::is_enabled(), copies_of_tensors_in(arguments)});
  });
}

void LockStep::after_method(const IValue& result) noexcept {
  attempt([&] { ask({"result", copies_of_tensors_in({&result, 1})}); });
  size_of_output_ = 0;
}

IValue LockStep::before_package(const std::vector<at::Tensor>& inputs) noexcept {
  IValue copies;
  attempt([&] { copies = copies_of_tensors_in(Values(inputs.begin(), inputs.end())); });
  return copies;
}

void LockStep::after_package(const IValue& inputs, const std::vector<at::Tensor>& outputs) noexcept {
  attempt([&] {
    const auto given = ask({"package", inputs, copies_of_tensors_in(Values(outputs.begin(), outputs.end()))});
    for (std::size_t i = 0; i < outputs.size(); ++i) overwrite(outputs[i], given.toTupleRef().elements().at(i));
  });
}

void LockStep::on_losses(std::span<const at::Tensor> losses) noexcept {
  if (link_) attempt([&] { ask({"losses", copies_of_tensors_in(Values(losses.begin(), losses.end()))}); });
}

// A model's weights are held in lock-step anyway, and an optimizer's state is not judged.
void LockStep::on_saved(const IValue& saved) noexcept {
  if (!link_) return;
  attempt([&] {
    Values results;
    saved.visit([&](const IValue& part) {
      const bool is_a_result = part.isTensor() && is_plain(part.toTensor()) && !catalog_->root_of(part.toTensor());
      if (is_a_result) results.push_back(copy_of(part.toTensor()));
      return part.isObject() && part.toObjectRef().type()->hasAttribute("pytorch_version");
    });
    ask({"saved", tuple_of(std::move(results))});
  });
}

void LockStep::on_backward(std::int64_t /*steps*/) {
  size_of_output_ = 0;
  has_new_gradients_ = true;
}

// As in Python, the gradients of an update by hand are those that the backward pass has left.
void LockStep::on_gradients(std::int64_t /*steps*/, const record::Gradients& gradients) {
  const bool is_by_hand = !catalog_->stepping(gradients.optimizer);
  // A Recorder may watch a model that takes no part.
  if (is_by_hand && std::ranges::none_of(gradients.weights, &record::WeightGradient::gradient)) return;
  const bool are_new = std::exchange(has_new_gradients_, false);
  if (is_by_hand && !are_new) return;
  size_of_output_ = 0;
  has_shown_gradients_ = true;
  attempt([&] {
    for (const auto model : begun_) show_gradients(model, gradients, is_by_hand);
  });
}

void LockStep::show_gradients(std::int64_t model, const record::Gradients& gradients, bool is_by_hand) {
  std::unordered_set<record::Handle> updated;
  for (const auto& it : gradients.weights) updated.insert(it.weight);
  Values names;
  Values copies;
  std::vector<at::Tensor> own;
  for (const auto& slot : models_[model]->slots()) {
    if (slot.is_buffer || !updated.contains(slot.tensor.address())) continue;
    names.emplace_back(slot.name);
    own.push_back(libtorch::gradient_of(slot.tensor.lock()));
    copies.push_back(copy_of(own.back()));
  }
  const auto given = ask({"gradients", model, tuple_of(names), tuple_of(copies), is_by_hand});
  for (std::size_t i = 0; i < own.size(); ++i) overwrite(own[i], given.toTupleRef().elements().at(i));
}

// With no gradients, the weights were only perturbed, and the step's passes join the next.
void LockStep::on_step(std::int64_t /*steps*/) {
  if (!std::exchange(has_shown_gradients_, false) || begun_.empty()) return;
  attempt([&] {
    for (const auto model : std::exchange(begun_, {})) show_state("kept", model);
    ask({"updated"});
  });
}

}  // namespace repro::attach
