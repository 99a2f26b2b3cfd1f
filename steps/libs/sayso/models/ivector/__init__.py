"""One vector per recording from Baum-Welch statistics: supervectors and i-vectors."""
