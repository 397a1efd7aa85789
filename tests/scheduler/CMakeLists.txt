unspool_test(scheduler
  SOURCES cache_groups_test.cpp scheduler_test.cpp sharing_test.cpp turns_test.cpp
  LINK unspool_scheduler rapidcheck)
