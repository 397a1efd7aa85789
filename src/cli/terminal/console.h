#pragma once

// Standard error: log lines, and on a terminal one progress bar below them.

#include <chrono>
#include <string>
#include <string_view>

#include "unspool/callbacks.h"

namespace unspool::cli {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start);

void log_line(std::string_view line);
void log_error(std::string_view message);
/// Part of a model's text that is no result, such as its reasoning. A terminal shows it faintly.
void log_aside(std::string_view text);

/// With a visible sign in place of each character that would command a terminal.
std::string without_controls(std::string_view text);

bool shows_progress();
/// Redraws at most ten times a second. A negative `fraction` is an unknown one.
void draw_progress(double fraction, std::string_view caption);
void clear_progress();
/// Leaves the cursor on a fresh line. Any thread may call it.
void leave_terminal();

/// Logs the library's lines, and shows its downloads.
Callbacks console_callbacks();

}  // namespace unspool::cli
