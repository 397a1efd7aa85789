# CI's stages, and what each waits for.
stages := build pytest install julia wheel transformers ray ctest sanitize-build sanitize-pytest sanitize-ctest \
  threads-build threads-pytest maxwell lint

.PHONY: all $(stages)
all: $(stages)
stage = .ci/stage $@

# One build, with device code for every target and warnings as errors, serves the tests and the packages.
build:
	$(stage) scripts/test ci build
ctest: build
	$(stage) scripts/test ci ctest
# Some of these tests use the toolkit that maxwell fetches.
pytest: build maxwell
	$(stage) scripts/test ci pytest
install: build
	$(stage) scripts/test-install ci
julia: build
	$(stage) scripts/test-julia ci
# It adds the Python package to the build, so it waits for those that read the build's files.
wheel: pytest install julia
	$(stage) scripts/test-wheel ci
transformers: wheel
	$(stage) scripts/test-transformers ci
ray: wheel
	$(stage) scripts/test-ray ci

sanitize-build threads-build:
	$(stage) scripts/test $(subst -, ,$@)
sanitize-ctest sanitize-pytest: sanitize-build
	$(stage) scripts/test $(subst -, ,$@)
threads-pytest: threads-build
	$(stage) scripts/test threads pytest

maxwell:
	$(stage) scripts/toolkits --device-only --targets 50-real 12.0
lint:
	$(stage) scripts/lint
