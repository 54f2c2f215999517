"""Words for pairing codes. Two of them give more than 20 bits."""

from typing import Final

_WORDS: Final = """
able acid acorn acre actor adult agent airport alarm album alley almond alpha amber anchor angel
angle animal ankle answer anvil apple apricot april apron arch arctic arena armor arrow artist ash
aspen atlas atom attic audio august aunt autumn avenue avocado award axis baby bacon badge badger
bagel baker balcony ballad balloon bamboo banana band banjo bank banner barber barley barn barrel
basil basin basket bath battery beach beacon beam bean beard beaver bed beetle bell belt bench berry
bicycle bike bingo birch bird biscuit bishop bison black blade blanket blast blaze blend blink block
bloom blossom blue boat body bolt bone bonus book boot border bottle boulder bounce bowl box brain
branch brass brave bread breeze brick bridge bright brisk bronze brook broom brother brown brush
bubble bucket buckle buddy budget buffalo bugle bulb bundle bunny burger bus bush butter button
cabbage cabin cable cactus cadet cafe cage cake calm camel camera camp canal canary candle candy
cannon canoe canvas canyon cape captain car carbon card cargo carpet carrot cart cashew castle cat
cattle cave cedar celery cello cement chain chair chalk channel chapel chapter charm chart cheek
cheese cheetah chef cherry chess chest chicken chief child chimney chin chip chorus cider cinema
circle circus citrus city civic clam class claw clay clean clerk clever cliff climb clinic clock
closet cloth cloud clover clown club coach coal coast coat cobalt cobra cocoa coconut coffee coin
cold collar column comb comet comic compass concert condor cookie copper coral cork corn corner
cosmic cottage cotton couch cougar country cousin cow coyote crab cradle craft crane crater crayon
cream credit crew cricket crisp crop crow crown crumb crystal cube cup curly curry curtain curve
cushion custard cycle daily dairy daisy dance dawn deck deep deer degree delta denim dental depot
desk detail dial diamond diary diesel digit dime diner dinner disco dish diver dock doctor dog doll
dollar dolphin dome domino donkey door dot double dove dozen dragon drama drawer dream dress drift
drill drink driver drop drum dry duck duet dune dusk dust eager eagle early earth easel east easy
echo eclipse edge editor eel effort egg elbow elder elephant elf elk elm ember emerald empire empty
energy engine entry envoy epic equal eraser essay event exact exam exit expert extra fable fabric
face factor falcon family famous fancy farm fast father feast feather fence fennel fern ferret ferry
fiddle field fiesta fig film final finch finger fire first fish flag flake flame flash flask flat
fleet flight flint float flock flood floor fluffy fluid flute foam focus fog foil folder folk food
foot forest forge fork fortune forum fossil fountain fox frame free fresh friday fridge friend frog
front frost frozen fruit fudge fuel funnel funny future gadget galaxy gallery gallon game garage
garden garlic garnet gate gazelle gear gecko gem genius gentle ghost giant gift ginger giraffe
glacier glad glass glider globe glory glove glow glue goat goblet gold golf goose gorilla gospel
gown grace grain grand granite grape graph grass gravel gravy green grid grill grocer ground group
grove guard guava guest guide guitar gulf gull gum gust habit half halo ham hamlet hammer hammock
hamster handle happy harp harvest hat hatch haven hawk hazel head health heart heater heavy hedge
helium hello helmet hen herb hero heron hiker hill hinge hint hippo history hobby hockey holiday
hollow home honest honey hood hook hope horizon horn hornet horse host hotel hound house hub huge
human humble hunter husky hut ice icon idea igloo image impact inch index indigo indoor ink inlet
inner input insect iris iron island item ivory ivy jacket jade jaguar jam january jar jasmine jazz
jeans jeep jelly jersey jet jewel jigsaw job jockey joke jolly journal journey joy judge jug juice
july jumbo jump june jungle junior juniper jury kale karate kayak keen kennel ketchup kettle key
kidney kind king kiosk kitchen kite kitten kiwi knee knife koala label lace ladder ladle lady lagoon
lake lamb lamp land lane lantern laptop large lark laser latch laugh laundry laurel lava lawn lawyer
layer lazy leader leaf leather ledge legal legend lemon lemur lens lentil leopard letter lettuce
level lever liberty library lid light lilac lily lime limit linen link lion liquid list little
lively lizard llama loaf lobby lobster lock locust lodge loft log logic long loop lotion lotus loud
lounge loyal lucky luggage lumber lunar lunch lynx lyric machine magic magnet magpie major maker
mallet mammal mango manner mantis manual map maple marble march margin marine market marsh mascot
mask master match matrix meadow meal medium mellow melody melon member memory mentor menu mercury
merit mesa meteor method metro middle mighty mild milk mill mineral mint minute mirror mission misty
mitten mixer mobile model modern modest mole moment monday money monkey month moon moose morning
mosaic moss motel moth mother motion motor mountain mouse mouth movie mud muffin mug mule mural
muscle museum music mustard myth nail name napkin narrow nation native nature navy near neat neck
nectar needle neon nephew nest net nettle never news newt next nice nickel niece night nimble ninja
noble noise nomad noodle noon normal north nose note notice novel nugget number nurse nut nutmeg
nylon oak oasis oat object oboe ocean octave october octopus odd offer office oil olive omega onion
onyx opal open opera option oracle orange orbit orchard orchid order organ origin ostrich otter
ounce outer outfit oval oven owl owner oxygen oyster ozone pacific packet paddle page paint palace
palm pancake panda panel panther pantry papaya paper parade parcel parent park parrot parsley party
pasta pastry patch path patio patrol pattern peach peacock peanut pearl pebble pecan pelican pen
pencil penguin penny people pepper permit person pet petal phantom phone photo piano pickle picnic
picture pie pig pigeon pillar pillow pilot pine pink pioneer pipe pirate pixel pizza planet plank
plant plastic plate player plaza plenty plot plum pocket poem poet point polar polish polo pond pony
poodle pool popcorn poppy porch portal poster potato pottery pouch powder power prairie prawn pretty
pretzel price prince printer prism prize profit proof proud public pudding puddle puffin pulse puma
pump pumpkin pupil puppet puppy purple purse puzzle pyramid python quail quarry quarter quartz queen
quest quick quiet quill quilt quiz quote rabbit raccoon race radar radio radish raft rail rainbow
raisin rake rally ramp ranch random ranger rapid raven razor reader ready recipe record reef region
relay relic remedy report rescue resort rhino ribbon rice rich riddle rider ridge ring ripple river
road roast robin robot rock rocket rodeo roof room rooster rope rose round rover royal rubber ruby
rudder rug rugby ruler runner rural rustic saddle safari saffron saga sage sailor salad salmon salsa
salt sample sand sandal satin saturn sauce sauna sausage scale scarf scarlet school science scooter
score scout screen script scroll seal season seat second secret seed senior sesame shadow shark
sharp shed sheep shelf shell shelter sheriff shield shiny ship shirt shoe shop short shovel shower
shrimp shrub signal silent silk silver simple singer siren sister skate sketch skill skirt sky slate
sled sleeve slice slide slipper slope sloth slow small smart smile smoke smooth snack snail snake
snow soap soccer sock soda sofa soft solar solid sonar song sound soup south space spade spark
sparrow speech speed sphere spice spider spinach spiral spirit splash sponge spoon sport spring
sprout spruce square squash squid stable stadium stage stamp star station statue steam stem stick
stone stool storm story stove straw stream street string strong studio sugar suit summer summit
sunday sunny sunset super surf swallow swamp swan sweater sweet swift swing sword symbol syrup
system table tablet taco tailor talent tall tango tank tape target tavern taxi teacher team teapot
temple tempo tender tennis tent theory thick thimble thistle thorn thread throne thumb thunder
ticket tidy tiger tile timber tiny title toast today toffee tofu token tomato tongue tonic tool
tooth topaz topic torch tornado total toucan tour towel tower town toy track tractor trade traffic
trail train tram travel tray treaty tree trend tribe trick trio trophy tropic trout truck trumpet
trunk truth tuba tube tulip tuna tundra tunnel turbo turkey turnip turtle tutor tweed twig twin
umbrella umpire uncle unicorn uniform union unit upper urban useful vacuum valley value valve van
vanilla vase vault vector velvet vendor venus verb verse vessel vest victory video view viking villa
village vine vinyl violet violin viper visa vision visit vital vivid vocal voice volcano volume
voter voyage wafer waffle wagon waiter walk wall wallet walnut walrus waltz wand warm wasp watch
water wave wax wealth weasel weaver web wedge west whale wheat wheel whisper whistle white wide wild
willow window wing winner winter wire wisdom wise witty wizard wolf wombat wonder wool word worker
world worm wren wrist yacht yak yard yarn year yeast yellow yeti yoga yolk young youth zebra zenith
zero zest zigzag zinc zipper zodiac zone zoo zoom
"""
WORDS: Final = _WORDS.split()
