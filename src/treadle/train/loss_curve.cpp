#include <treadle/train/loss_curve.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include <treadle/core/integers.hpp>

namespace treadle::training {
namespace {

constexpr double kLeft = 60, kRight = 700, kTop = 48, kBottom = 352;
constexpr int64_t kMostPoints = 320;

/// Neighbouring steps are averaged, which keeps the file small and the trend visible.
std::vector<LossPoint> thinned(std::span<const LossPoint> points) {
  const size_t group = ceil_div(points.size(), kMostPoints);
  std::vector<LossPoint> means;
  for (size_t first = 0; first < points.size(); first += group) {
    const auto members = points.subspan(first, std::min(group, points.size() - first));
    LossPoint& mean = means.emplace_back();
    for (const LossPoint& point : members) {
      mean.step += point.step / static_cast<double>(members.size());
      mean.loss += point.loss / static_cast<double>(members.size());
    }
  }
  return means;
}

/// A range of values between two pixels, with ticks at round numbers.
struct Axis {
  double least, most, from, to;

  double pixel(double value) const { return std::lerp(from, to, (value - least) / (most - least)); }

  /// Multiples of 1, 2 or 5 times a power of ten, at least `finest` apart.
  std::vector<double> ticks(double finest) const {
    const double wanted = std::max((most - least) / 8, finest);
    const double power = std::pow(10, std::floor(std::log10(wanted)));
    const double gap = power * (wanted <= power ? 1 : wanted <= 2 * power ? 2 : wanted <= 5 * power ? 5 : 10);
    std::vector<double> all;
    for (auto i = std::llround(std::ceil(least / gap)); static_cast<double>(i) * gap <= most; ++i)
      all.push_back(static_cast<double>(i) * gap);
    return all;
  }
};

struct Series {
  const char* name;
  const char* colour;
  std::vector<LossPoint> points;
};

std::string draw_axes(const Axis& steps, const Axis& losses) {
  std::string svg;
  for (const double loss : losses.ticks(0)) {
    svg += fmt::format(
        R"(<path d="M{0} {2:.1f}H{1}" stroke="#e4e4e7"/><text x="{0}" y="{2:.1f}" dx="-8" dy="4" )"
        R"(text-anchor="end">{3:.5g}</text>)"
        "\n",
        kLeft, kRight, losses.pixel(loss), loss);
  }
  for (const double step : steps.ticks(1)) {
    svg += fmt::format(R"(<path d="M{0:.1f} {1}v5" stroke="#a1a1aa"/><text x="{0:.1f}" y="{1}" dy="20" )"
                       R"(text-anchor="middle">{2:.0f}</text>)"
                       "\n",
                       steps.pixel(step), kBottom, step);
  }
  return svg + fmt::format(R"(<path d="M{0} {2}H{1}" stroke="#a1a1aa"/><text x="{3}" y="{2}" dy="38" )"
                           R"(text-anchor="middle">step</text>)"
                           "\n",
                           kLeft, kRight, kBottom, (kLeft + kRight) / 2);
}

/// Its line, with dots if they are few, and its entry in the legend at `x`.
std::string draw_series(const Series& series, const Axis& steps, const Axis& losses, double x) {
  constexpr size_t kMostDots = 30;
  std::string corners, dots;
  for (const auto& [step, loss] : series.points) {
    corners += fmt::format("{:.1f},{:.1f} ", steps.pixel(step), losses.pixel(loss));
    dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"/>)", steps.pixel(step), losses.pixel(loss));
  }
  return fmt::format(R"(<g fill="{0}"><polyline points="{1}" fill="none" stroke="{0}" stroke-width="1.6" )"
                     R"(stroke-linejoin="round"/>{2}<rect x="{3}" y="21" width="16" height="3"/></g>)"
                     R"(<text x="{3}" y="27" dx="22">{4} {5:.4g}</text>)"
                     "\n",
                     series.colour, corners, series.points.size() <= kMostDots ? dots : "", x, series.name,
                     series.points.back().loss);
}

}  // namespace

std::string draw_loss_curve(std::span<const LossPoint> training, std::span<const LossPoint> validation) {
  std::vector<Series> all;
  if (!training.empty()) all.push_back({"training", "#2563eb", thinned(training)});
  if (!validation.empty()) all.push_back({"validation", "#ea580c", thinned(validation)});

  Axis steps = {0, training.empty() ? 1 : training.back().step, kLeft, kRight};
  Axis losses = {all.empty() ? 0 : all.front().points.front().loss, 0, kBottom, kTop};
  for (const Series& series : all) {
    for (const LossPoint& point : series.points) {
      losses.least = std::min(losses.least, point.loss);
      losses.most = std::max(losses.most, point.loss);
    }
  }
  const double margin = std::max({(losses.most - losses.least) / 20, losses.most / 1000, 1e-6});
  losses.least = std::max(losses.least - margin, 0.0);
  losses.most += margin;

  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="720" height="400" viewBox="0 0 720 400" )"
      R"(font-family="sans-serif" font-size="12" fill="#52525b"><rect width="720" height="400" fill="#fff"/>)"
      R"(<text x="{}" y="27" font-size="15" fill="#18181b">Loss, in nats for each token</text>)"
      "\n{}",
      kLeft, draw_axes(steps, losses));
  constexpr double kLegendWidth = 130;
  for (size_t i = 0; i < all.size(); ++i)
    svg += draw_series(all[i], steps, losses, kRight - kLegendWidth * static_cast<double>(all.size() - i));
  return svg + "</svg>\n";
}

}  // namespace treadle::training
