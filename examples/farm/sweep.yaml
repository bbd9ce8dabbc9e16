learning_rate: [1e-4, 3e-3]
