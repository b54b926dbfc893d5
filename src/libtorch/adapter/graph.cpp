#include "libtorch/adapter/graph.hpp"

#include <ATen/SequenceNumber.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <unordered_set>

namespace repro::libtorch {

std::uint64_t next_node() { return at::sequence_number::peek(); }

record::Graph graph_behind(std::span<const at::Tensor> roots) {
  using torch::autograd::Node;
  record::Graph graph;
  std::unordered_set<const Node*> seen{nullptr};
  std::vector<const Node*> waiting;
  for (const auto& root : roots) waiting.push_back(root.defined() ? root.grad_fn().get() : nullptr);
  while (!waiting.empty()) {
    const auto* node = waiting.back();
    waiting.pop_back();
    if (!seen.insert(node).second) continue;
    if (const auto* leaf = dynamic_cast<const torch::autograd::AccumulateGrad*>(node)) {
      graph.leaves.push_back(handle_of(leaf->variable));
      continue;
    }
    graph.nodes.push_back(node->sequence_nr());
    for (const auto& edge : node->next_edges()) waiting.push_back(edge.function.get());
  }
  return graph;
}

}  // namespace repro::libtorch
