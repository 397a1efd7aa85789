#pragma once

// The decoders of IQ1 to IQ3, whose indices pick four or eight weights at once from a grid. Each weight gets a code of
// its own here.

#include "checkpoint/gguf/gguf_blocks.h"

namespace unspool::gguf {

std::uint32_t decode_iq1_s(In from, Words groups, Out codes);
std::uint32_t decode_iq1_m(In from, Words groups, Out codes);
std::uint32_t decode_iq2_xxs(In from, Words groups, Out codes);
std::uint32_t decode_iq2_xs(In from, Words groups, Out codes);
std::uint32_t decode_iq2_s(In from, Words groups, Out codes);
std::uint32_t decode_iq3_xxs(In from, Words groups, Out codes);
std::uint32_t decode_iq3_s(In from, Words groups, Out codes);

}  // namespace unspool::gguf
