drover_library(train PUBLIC drover_checkpoint drover_generate drover_objectives drover_optim drover_report drover_rewards)
file(GLOB methods CONFIGURE_DEPENDS methods/*.cpp methods/*.h)
target_sources(drover_train PRIVATE ${methods})
