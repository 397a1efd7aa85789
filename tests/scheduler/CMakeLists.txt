unspool_test(scheduler SOURCES scheduler_test.cpp sharing_test.cpp turns_test.cpp LINK unspool_scheduler rapidcheck)
