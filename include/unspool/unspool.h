#pragma once

#include "unspool/engine.h"
#include "unspool/error.h"
#include "unspool/tokenizer.h"
#include "unspool/version.h"
