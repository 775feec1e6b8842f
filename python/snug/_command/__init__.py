"""`python -m snug`: turns models and text into the files that the C++ command reads, and then becomes that command."""
