#pragma once

#include "tokenizer/gguf/gguf_vocabulary.h"
#include "tokenizer/pipeline.h"

namespace unspool::text {

/// The stages of the tokenizer that a GGUF file was made from, as far as the file tells. Throws InputError, naming the
/// file and the key.
Pipeline load_gguf_pipeline(const GgufVocabulary& file);

}  // namespace unspool::text
