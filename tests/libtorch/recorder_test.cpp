// What the Recorder records, and how long it holds on to it.
#include <ATen/CPUGeneratorImpl.h>

#include "libtorch/training.hpp"

namespace repro::test {

TEST_CASE("tied weights are recorded once, and sparse gradients work") {
  const Scratch scratch;
  const bool sparse = GENERATE(false, true);
  nn::Embedding embedding(nn::EmbeddingOptions(5, 3).sparse(sparse).max_norm(1));
  const auto model = std::make_shared<nn::Module>();
  model->register_module("embedding", embedding);
  model->register_module("decoder", std::make_shared<nn::Module>())->register_parameter("weight", embedding->weight);
  optim::Adagrad optimizer(model->parameters());
  Recorder recorder("a.h5", model, optimizer);
  for (int i = 0; i < 2; ++i) {
    const auto tokens = torch::tensor({1, 3, 1});
    auto step = recorder.step(tokens);
    step.loss(embedding(tokens).sum()).backward();
    optimizer.step();
  }
  recorder.close();
  CHECK(steps_in("a.h5") == 2);
  CHECK(names_at("a.h5", 2, Channel::gradient) == Names{"embedding.weight"});
  CHECK(names_at("a.h5", 2, Channel::weight) == Names{"embedding.weight"});
  CHECK(value_at("a.h5", 2, Channel::weight, "embedding.weight") == digest_text(embedding->weight));
  CHECK(outcome(diff("a.h5", "a.h5")) == "identical");
}

TEST_CASE("a frozen weight is hashed at the start, at the end and when it is written to") {
  const Scratch scratch;
  enum class Change : std::uint8_t { none, tracked, behind_the_counter };
  const auto train = [](const char* log, Change change, bool full_detail = false) {
    Training training;
    auto frozen = training.model->parameters()[1].set_requires_grad(false);
    optim::SGD optimizer(training.model->parameters(), 0.1);
    Recorder recorder(log, training.model, optimizer, {.force = true, .full_detail = full_detail});
    training.passes(recorder, optimizer, 2);
    training.pass(recorder, [&] {
      if (change == Change::tracked) frozen.add_(1);
      if (change == Change::behind_the_counter) frozen.data().add_(1);
      optimizer.step();
    });
    return log;
  };
  CHECK(outcome(diff(train("a.h5", Change::none), train("b.h5", Change::tracked))) == "3 weight body.bias");
  CHECK(names_at("a.h5", 2, Channel::weight).size() == 5);
  CHECK(outcome(diff("a.h5", train("b.h5", Change::behind_the_counter))) == "end weight body.bias");
  const auto detailed = diff(train("a.h5", Change::none, true), train("b.h5", Change::behind_the_counter, true));
  CHECK(outcome(detailed) == "3 weight body.bias");
  CHECK(the(the(detailed.first).relative) > 0.1);
}

TEST_CASE("an averaged model is recorded, and its updates are no steps") {
  const Scratch scratch;
  const auto train = [](const char* log, double decay) {
    Training training;
    const nn::Linear average(4, 6);
    optim::Adam optimizer(training.model->parameters());
    Recorder recorder(log, training.model, optimizer);
    recorder.watch(average, "average");
    for (int i = 0; i < 3; ++i) {
      training.pass(recorder, [&] {
        optimizer.step();
        const torch::NoGradGuard guard;
        average->weight.lerp_(training.model->parameters()[0], decay);
      });
    }
    return log;
  };
  CHECK(outcome(diff(train("a.h5", 0.1), train("b.h5", 0.2))) == "2 weight average/weight");
  CHECK(steps_in("a.h5") == 3);
}

TEST_CASE("generators of torch and of the standard library are watched") {
  const Scratch scratch;
  const auto train = [](const std::string& extra_draw) {
    Training training;
    optim::Adam optimizer(training.model->parameters());
    Recorder recorder(extra_draw + ".h5", training.model, optimizer);
    const auto generator = at::detail::createCPUGenerator(1);
    std::mt19937_64 engine(1);
    recorder.watch(generator, "noise");
    recorder.watch(engine, "shuffle");
    training.passes(recorder, optimizer, 2);
    if (extra_draw == "noise") torch::rand({1}, generator);
    if (extra_draw == "shuffle") engine();
    training.passes(recorder, optimizer, 1);
    return extra_draw + ".h5";
  };
  const auto usual = train("none");
  CHECK(outcome(diff(usual, train("noise"))) == "3 rng noise");
  CHECK(outcome(diff(usual, train("shuffle"))) == "3 rng shuffle");
}

TEST_CASE("a generator's cached normal counts, and the high bits of its seed do not") {
  const Scratch scratch;
  const auto state = [](std::uint64_t seed, std::optional<float> cached) {
    const auto generator = at::detail::createCPUGenerator(seed);
    generator.get<at::CPUGeneratorImpl>()->set_next_float_normal_sample(cached);
    fs::remove("a.h5");
    Recorder("a.h5").watch(generator, "g");
    return value_at("a.h5", 1, Channel::rng, "g");
  };
  CHECK(state(1, std::nullopt) == state(1 + (1ULL << 32), std::nullopt));
  CHECK(state(1, std::nullopt) != state(2, std::nullopt));
  CHECK(state(1, std::nullopt) != state(1, 0.5F));
}

TEST_CASE("the user's values are recorded in order, also between updates") {
  const Scratch scratch;
  Training training;
  optim::Adam optimizer(training.model->parameters());
  Recorder recorder("a.h5", training.model, optimizer);
  recorder.config("environment", "maze");
  recorder.config("greedy", true);
  training.passes(recorder, optimizer, 1);
  for (const float reward : {0.5F, 1.5F}) recorder.record("reward", reward);
  recorder.record("lives", 3U);
  recorder.record("frame", std::vector<std::uint8_t>{1, 2, 3});
  recorder.output("action", torch::tensor(2));
  training.passes(recorder, optimizer, 1);
  recorder.record("score", -7);
  recorder.close();
  CHECK(value_at("a.h5", 0, Channel::config, "environment") == "maze");
  CHECK(value_at("a.h5", 0, Channel::config, "greedy") == "true");
  CHECK(names_at("a.h5", 2, Channel::metric) == Names{"reward", "reward#2", "lives", "frame"});
  CHECK(value_at("a.h5", 2, Channel::metric, "reward#2") == "1.5");
  CHECK(value_at("a.h5", 2, Channel::output, "action") == "2");
  CHECK(value_at("a.h5", 3, Channel::metric, "score") == "-7");
}

TEST_CASE("with no optimizer and no gradients, each pass is a step") {
  const Scratch scratch;
  const auto simulate = [](const char* log, int second) {
    Recorder recorder(log);
    for (const int value : {1, second, 3}) {
      auto step = recorder.step();
      step.label("tick " + std::to_string(value));
      recorder.record("x", value);
    }
    return log;
  };
  const auto report = diff(simulate("a.h5", 2), simulate("b.h5", 5));
  CHECK(outcome(report) == "2 metric x");
  CHECK(the(report.first).label == "tick 2");
}

TEST_CASE("modes and changes of the environment are recorded") {
  const Scratch scratch;
  Training training;
  optim::Adam optimizer(training.model->parameters());
  Recorder recorder("a.h5", training.model, optimizer);
  training.passes(recorder, optimizer, 1);
  training.model[1]->eval();
  at::globalContext().setDeterministicAlgorithms(true, false);
  training.passes(recorder, optimizer, 1);
  at::globalContext().setDeterministicAlgorithms(false, false);
  recorder.close();
  CHECK(value_at("a.h5", 2, Channel::setting, "mode") == "train; norm: eval");
  CHECK_THAT(run({REPRO_TOOL, "show", "a.h5"}).out, ContainsSubstring("deterministic became on at step 2"));
}

TEST_CASE("an exception leaves a failed run") {
  const Scratch scratch;
  CHECK_THROWS([] {
    Training training;
    optim::Adam optimizer(training.model->parameters());
    Recorder recorder("a.h5", training.model, optimizer);
    training.passes(recorder, optimizer, 2);
    training.pass(recorder, [] { throw std::runtime_error("out of memory"); });
  }());
  CHECK(steps_in("a.h5") == 2);
  CHECK(ids(diff("a.h5", "a.h5").reasons) == Names{"failed"});
}

TEST_CASE("optimizers and models may come and go while the recorder lives") {
  const Scratch scratch;
  Recorder recorder("a.h5");
  for (int fold = 0; fold < 2; ++fold) {
    Training training;
    recorder.watch(training.model);
    for (const char* name : {"Adam", "SGD"}) {
      const auto optimizer = stock_optimizer(name, training.model->parameters());
      recorder.watch(optimizer);
      training.passes(recorder, *optimizer, 2);
    }
    training.model->parameters()[0].data().add_(1);
  }
  recorder.close();
  CHECK(steps_in("a.h5") == 8);
  CHECK(names_at("a.h5", 8, Channel::gradient).front() == "model1/body.weight");
}

TEST_CASE("a module on the stack can be watched and unwatched") {
  const Scratch scratch;
  Recorder recorder("a.h5");
  {
    nn::LinearImpl model(2, 2);
    optim::SGD optimizer(model.parameters(), 0.1);
    recorder.watch(model);
    recorder.watch(optimizer);
    model.eval();
    auto step = recorder.step();
    model.forward(torch::ones({1, 2})).sum().backward();
    optimizer.step();
    recorder.unwatch(optimizer);
    recorder.unwatch(model);
  }
  recorder.close();
  CHECK(value_at("a.h5", 1, Channel::setting, "mode") == "eval");
  CHECK(names_at("a.h5", 2, Channel::weight) == Names{"weight", "bias"});
}

TEST_CASE("set-up errors are loud, and lose nothing") {
  const Scratch scratch;
  write_file_atomically("taken.h5", "precious");
  CHECK_THROWS_AS(Recorder("taken.h5"), Error);
  CHECK(read_file("taken.h5") == "precious");
  CHECK_THROWS_WITH(Recorder("missing/a.h5"), ContainsSubstring("missing/a.h5") && ContainsSubstring("No such file"));
  CHECK_THROWS_WITH(Recorder("taken.h5", {.force = true}), ContainsSubstring("is no log"));
}

}  // namespace repro::test
