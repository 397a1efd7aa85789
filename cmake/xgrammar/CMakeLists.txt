# The static library `xgrammar`. Its own CMake files add -Werror, LTO and rules to install it, so they are not used.
include(Fetch.cmake)
set(root ${UNSPOOL_XGRAMMAR_DIR})

# The same flags in every preset, and so no sanitizers: ccache then has its objects for all of them.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
string(TOUPPER ${CMAKE_BUILD_TYPE} type)
set(CMAKE_CXX_FLAGS_${type} "")
set(CMAKE_CXX_STANDARD 17)

# Nothing stops XGrammar's parser once it has begun on a mask. This copy reports its steps, and is stopped by an exception.
file(READ ${root}/cpp/earley_parser.cc parser)
macro(count_after statement steps)
  string(FIND "${parser}" "${statement}" found)
  if(found EQUAL -1)
    message(FATAL_ERROR "XGrammar's parser no longer has: ${statement}")
  endif()
  string(REPLACE "${statement}" "${statement} CountParserSteps(${steps});" parser "${parser}")
endmacro()
count_after("latest_states = scanable_state_history_[scanable_state_history_.size() - 1];" "latest_states.size()")
count_after("parent_states_map = rule_id_to_completable_states_[state.rule_start_pos];" "parent_states_map.size()")
count_after("RepeatDetector::IsVisited(const ParserState& state) const {" 1)
string(PREPEND parser "// Changed by unspool: it counts its steps.\nnamespace xgrammar { void CountParserSteps(int); }\n")
string(SHA1 version "${parser}")
set(counted_parser ${root}/counted_parser_${version}.cc)
file(LOCK ${root}.lock)
if(NOT EXISTS ${counted_parser})
  file(WRITE ${counted_parser} "${parser}")
endif()
file(LOCK ${root}.lock RELEASE)

file(GLOB sources ${root}/cpp/*.cc ${root}/cpp/converter_ext/*.cc ${root}/cpp/support/*.cc)
list(REMOVE_ITEM sources ${root}/cpp/earley_parser.cc)
add_library(xgrammar STATIC EXCLUDE_FROM_ALL ${sources} ${counted_parser})
set_target_properties(xgrammar PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(xgrammar SYSTEM PUBLIC
  ${root}/include ${root}/cpp ${root}/3rdparty/picojson ${root}/3rdparty/dlpack/include)
# src/decoding/constraint/matcher.cpp takes its messages, which would otherwise go to standard error.
target_compile_definitions(xgrammar PUBLIC XGRAMMAR_LOG_CUSTOMIZE=1 XGRAMMAR_ENABLE_CPPTRACE=0
  XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
target_compile_options(xgrammar PRIVATE -O1 -DNDEBUG -w -ffile-prefix-map=${root}=xgrammar)
# These make the masks.
set_source_files_properties(${counted_parser} ${root}/cpp/grammar_matcher.cc ${root}/cpp/grammar_compiler.cc
  ${root}/cpp/compiled_grammar.cc PROPERTIES COMPILE_OPTIONS -O2)

# Its terms, for the packages.
file(READ ${root}/NOTICE notice)
file(READ ${root}/LICENSE licence)
file(READ ${root}/3rdparty/picojson/picojson.h picojson)
string(FIND "${picojson}" "*/" length)
string(SUBSTRING "${picojson}" 0 ${length} picojson)
file(READ ${root}/3rdparty/dlpack/LICENSE dlpack)
file(WRITE ${PROJECT_BINARY_DIR}/xgrammar-licence "${notice}\nunspool changes cpp/earley_parser.cc to count its steps.\n\n"
  "${licence}\n\npicojson:\n\n${picojson}*/\n\nDLPack:\n\n${dlpack}")
