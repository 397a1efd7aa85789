unspool_test(decoding SOURCES beam_search_test.cpp drafts_test.cpp grammar_test.cpp reply_parser_test.cpp stop_matcher_test.cpp LINK unspool_decoding)
