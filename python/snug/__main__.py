from snug._command.main import main

main()
