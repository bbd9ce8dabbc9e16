from drover.launcher import main

main()
