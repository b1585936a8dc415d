from synthgate.privacy.units import Coins as Coins
