#pragma once

#include "unspool/embedding.h"
#include "unspool/engine.h"
#include "unspool/error.h"
#include "unspool/hub.h"
#include "unspool/options.h"
#include "unspool/self_test.h"
#include "unspool/tokenizer.h"
#include "unspool/version.h"
