unspool_test(decoding SOURCES decoding_test.cpp beam_search_test.cpp LINK unspool_decoding unspool_checkpoint)
unspool_test(drafts SOURCES drafts_test.cpp LINK unspool_decoding)
