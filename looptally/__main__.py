from looptally.cli.main import main

main()
