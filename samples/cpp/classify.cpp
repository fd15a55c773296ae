// Classifies photos with an ImageNet model, writing each straight into the buffer of the device that will run it.
//
//   c++ -std=c++17 classify.cpp $(pkg-config --cflags --libs infermux) -o classify
//   ./classify DEVICES MODEL LABELS PHOTO.ppm...

#include <infermux.h>

#include <algorithm>
#include <deque>
#include <fstream>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

constexpr int64_t kSize = 224;
constexpr float kMean[] = {0.485f, 0.456f, 0.406f}, kDeviation[] = {0.229f, 0.224f, 0.225f};

struct Free {
    void operator()(InfermuxError *error) { infermux_error_free(error); }
    void operator()(InfermuxModel *model) { infermux_model_free(model); }
    void operator()(InfermuxRequest *request) { infermux_request_free(request); }
    void operator()(InfermuxPending *pending) { infermux_pending_free(pending); }
    void operator()(InfermuxResult *result) { infermux_result_free(result); }
};
template <class T> using Owned = std::unique_ptr<T, Free>;

void check(InfermuxError *raw) {
    if (Owned<InfermuxError> error{raw}) throw std::runtime_error(error->message);
}

// Scales the middle of a binary PPM file to three planes of kSize x kSize.
void decode_into(const std::string &path, float *planes) {
    std::ifstream file(path, std::ios::binary);
    std::string magic;
    int64_t width = 0, height = 0, white = 0;
    (file >> magic >> width >> height >> white).get();
    if (magic != "P6" || white != 255 || std::min(width, height) < 1 || std::max(width, height) > 16384)
        throw std::runtime_error(path + " is not an 8-bit binary PPM file");
    std::vector<unsigned char> pixels(width * height * 3);
    if (!file.read(reinterpret_cast<char *>(pixels.data()), pixels.size()))
        throw std::runtime_error(path + " ends early");
    const int64_t side = std::min(width, height) * 7 / 8, left = (width - side) / 2, top = (height - side) / 2;
    for (int channel = 0; channel < 3; channel++)
        for (int64_t y = 0; y < kSize; y++)
            for (int64_t x = 0; x < kSize; x++) {
                const float value = pixels[((top + y * side / kSize) * width + left + x * side / kSize) * 3 + channel];
                *planes++ = (value / 255 - kMean[channel]) / kDeviation[channel];
            }
}

Owned<InfermuxPending> start(const InfermuxModel *model, const std::string &photo) {
    InfermuxRequest *raw;
    check(infermux_model_request(model, &raw));
    Owned<InfermuxRequest> request{raw};
    const int64_t shape[] = {1, 3, kSize, kSize};
    const InfermuxArray *input;
    infermux_request_set_zeroing(request.get(), false); // The photo fills the whole input.
    check(infermux_request_input(request.get(), 0, shape, 4, &input));
    if (input->dtype != INFERMUX_FLOAT32) throw std::runtime_error("the model must take float32");
    decode_into(photo, static_cast<float *>(input->data));
    return Owned<InfermuxPending>{infermux_request_start(request.release())};
}

void report(const std::string &photo, Owned<InfermuxPending> pending, const std::vector<std::string> &labels) {
    Owned<InfermuxResult> result{infermux_pending_wait(pending.release())};
    if (result->error) throw std::runtime_error(photo + ": " + result->error->message);
    if (result->outputs[0]->dtype != INFERMUX_FLOAT32) throw std::runtime_error("the model must give float32");
    const float *scores = static_cast<const float *>(result->outputs[0]->data);
    const size_t best = std::max_element(scores, scores + result->outputs[0]->bytes / sizeof(float)) - scores;
    std::cout << photo << ": " << (best < labels.size() ? labels[best] : "no label") << ", on " << result->device
              << (result->simulated ? " (simulated), " : ", ") << result->copied_bytes << " bytes copied\n";
}

int main(int argc, char **argv) try {
    if (argc < 5) throw std::runtime_error("usage: classify DEVICES MODEL LABELS PHOTO.ppm...");
    std::ifstream file(argv[3]);
    if (!file) throw std::runtime_error(std::string("cannot read ") + argv[3]);
    std::vector<std::string> labels;
    for (std::string line; std::getline(file, line);) labels.push_back(line);

    InfermuxModel *raw;
    check(infermux_compile(argv[2], argv[1], nullptr, &raw));
    Owned<InfermuxModel> model{raw};

    // This many in flight keep every device fed, although the results are taken in order.
    std::deque<Owned<InfermuxPending>> window;
    for (int started = 4, reported = 4; reported < argc; reported++) {
        while (started < argc && window.size() < infermux_model_depth(model.get()))
            window.push_back(start(model.get(), argv[started++]));
        report(argv[reported], std::move(window.front()), labels);
        window.pop_front();
    }
} catch (const std::exception &why) {
    std::cerr << "error: " << why.what() << '\n';
    return 1;
}
