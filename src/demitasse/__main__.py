from demitasse.cli import main

main()
