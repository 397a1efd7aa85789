#pragma once

// The steps of BERT's normaliser and pre-tokenizer. Each takes valid UTF-8, and passes quickly over ASCII.

#include <string>

#include "tokenizer/words.h"

namespace unspool::text {

/// Drops control characters, and makes each white space a plain one.
void clean_text(std::string& text);
void space_chinese_characters(std::string& text);
/// For text in NFD.
void drop_accents(std::string& text);
/// Each character by itself, so a final sigma stays a plain one.
void to_lower_case(std::string& text);

/// Cuts at white space, and makes each punctuation mark a word.
void split_bert_words(Words& words);

}  // namespace unspool::text
