#pragma once

#include <vector>

#include "unspool/token.h"

namespace unspool {

struct BeamToken {
  TokenId id = 0;
  float logprob = 0;
  std::vector<TokenLogprob> alternatives;
};

/// The histories of a search's beams, with each shared token stored once. The root stands for all that is settled. A
/// node lives while it is held or has a child, so the tree stays small, and each call takes constant amortised time.
class BeamTree {
 public:
  using Node = int;

  /// Its root is held once.
  BeamTree() : nodes_{{.holders = 1}} {}

  Node root() const { return root_; }

  /// Gives a new child, which is held once.
  Node extend(Node parent, BeamToken token);
  void release(Node node);

  /// Moves the root down by one token, if all that is held lies behind that token. The result holds until extend().
  const BeamToken* settle();
  /// The tokens after the root, up to `node`.
  std::vector<BeamToken> path(Node node) const;

 private:
  struct Entry {
    BeamToken token;
    Node parent = 0;
    int holders = 0;
    int children = 0;
    /// The XOR of the children, which names an only child.
    Node child_mix = 0;
  };

  std::vector<Entry> nodes_;
  std::vector<Node> unused_;
  Node root_ = 0;
};

}  // namespace unspool
