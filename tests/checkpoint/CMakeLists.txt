unspool_test(checkpoint SOURCES checkpoint_test.cpp LINK unspool_checkpoint)
