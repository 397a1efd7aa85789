#include "decoding/beam/beam_tree.h"

#include <algorithm>
#include <utility>

namespace unspool {

BeamTree::Node BeamTree::extend(Node parent, BeamToken token) {
  if (unused_.empty()) {
    unused_.push_back(static_cast<Node>(nodes_.size()));
    nodes_.emplace_back();
  }
  const Node node = unused_.back();
  unused_.pop_back();
  nodes_[node] = {.token = std::move(token), .parent = parent, .holders = 1};
  ++nodes_[parent].children;
  nodes_[parent].child_mix ^= node;
  return node;
}

void BeamTree::release(Node node) {
  --nodes_[node].holders;
  for (; node != root_ && nodes_[node].holders + nodes_[node].children == 0; node = nodes_[node].parent) {
    Entry& parent = nodes_[nodes_[node].parent];
    --parent.children;
    parent.child_mix ^= node;
    unused_.push_back(node);
  }
}

const BeamToken* BeamTree::settle() {
  const Entry& root = nodes_[root_];
  if (root.holders > 0 || root.children != 1) return nullptr;
  unused_.push_back(std::exchange(root_, root.child_mix));
  return &nodes_[root_].token;
}

std::vector<BeamToken> BeamTree::path(Node node) const {
  std::vector<BeamToken> tokens;
  for (; node != root_; node = nodes_[node].parent) tokens.push_back(nodes_[node].token);
  std::ranges::reverse(tokens);
  return tokens;
}

}  // namespace unspool
