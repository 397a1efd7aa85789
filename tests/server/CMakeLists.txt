# The fake takes the place of the CUDA back end.
unspool_test(service SOURCES service_test.cpp chat_replies_test.cpp ../engine/fake_gpu.cpp LINK unspool_protocols)
unspool_test(workers SOURCES workers_test.cpp LINK unspool_server)
