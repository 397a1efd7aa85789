unspool_test(cpu SOURCES backend_test.cpp formats_test.cpp integer_test.cpp parts_test.cpp
  LINK unspool_backend_cpu unspool_test_conformance)
# Only the kernels differ between tiers, so the portable tier's run serves for the rest.
foreach(test SameBitsOnShuffledAndDirtyPages ANanRowFailsAlone SlotsCarry AForkShares SeveralPicks RefusesABadStep)
  list(APPEND repeated_conformance *Conformance.${test}*/avx*)
endforeach()
unspool_omit_when_sanitized(cpu ${repeated_conformance})
