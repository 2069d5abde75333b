"""The words of radiology reports, by the part they play.

The lists only ever license dropping a clause or mark one as abnormal. A word that is in none of them counts
as a possible finding.
"""

import re
from enum import IntEnum, auto
from functools import lru_cache


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Kind(IntEnum):
    FINDING = auto()  # abnormal unless negated
    SIDE = auto()
    ORGAN = auto()
    PART = auto()  # of an organ, or a direction: "pole", "upper"
    PLAIN = auto()  # grammar, properties ("size") and the examination itself
    NUMBER = auto()
    OPEN = auto()  # English, and normal or not by its context: "fluid", "signal"
    UNKNOWN = auto()


SIDES = {"left": "left", "lt": "left", "right": "right", "rt": "right"}
SIDES |= dict.fromkeys(vocabulary("bilateral bilaterally bilat both bibasilar bibasal biapical bifrontal"), "both")

# A side in a heading above one of these does not apply to it.
UNSIDED = vocabulary("""
    liver gallbladder spleen pancreas bladder uterus endometrium cervix prostate aorta isthmus heart mediastinum
    trachea esophagus oesophagus stomach bowel appendix ivc cbd spine brain brainstem pituitary placenta fetus
    peritoneum abdomen pelvis kidneys ovaries testes breasts lungs bones ventricles basilar other""")

ORGANS = UNSIDED - {"other"} | vocabulary("""
    head skull calvarium calvaria calvarial cranium cranial intracranial extracranial scalp face facial cerebrum
    cerebral cerebellum cerebellar vermis pons pontine medulla midbrain thalamus thalami thalamic ganglia caudate
    putamen lentiform hippocampus hippocampi hippocampal amygdala insula insular callosum frontal parietal temporal
    occipital ventricle ventricular cistern cisternal sulcus sulci sulcal gyri gyral fissure falx tentorium dura
    dural meninges meningeal leptomeningeal supratentorial infratentorial sella sellar suprasellar parasellar
    turcica pineal infundibulum stalk chiasm optic orbit orbital globe lens extraocular sinus paranasal maxillary
    ethmoid sphenoid mastoid ear auditory iac cerebellopontine craniocervical craniovertebral cervicomedullary
    clivus tonsil aqueduct choroid plexus cavernous willis mca aca pca ica eca cca carotid vertebral vertebra
    vertebrae jugular subclavian brachiocephalic nasal nasopharynx oropharynx hypopharynx pharynx larynx laryngeal
    parapharyngeal nasopharyngeal epiglottis vocal tongue mandible neck thyroid parathyroid parotid submandibular
    salivary cervical supraclavicular infraclavicular chest thorax thoracic hemithorax hemithoraces lung pulmonary
    pleura pleural bronchus bronchi bronchial airway tracheal tracheobronchial carina subcarinal paratracheal
    pretracheal prevascular aortopulmonary hilum hila hilus hilar mediastinal cardiac cardiomediastinal
    cardiopulmonary cardiothoracic pericardium pericardial atrium atria atrial coronary aortic cava thymus
    esophageal oesophageal diaphragm hemidiaphragm costophrenic lingula rib sternum clavicle scapula breast mammary
    nipple areola retroareolar subareolar axilla axillae axillary pectoral pectoralis abdominal intraabdominal
    hepatic intrahepatic extrahepatic portal biliary bile gall pancreatic splenic adrenal kidney renal pelvicalyceal
    pelvicaliceal ureter ureteral ureteric urinary gastric duodenum colon rectum intestinal intestine mesentery
    mesenteric omentum peritoneal retroperitoneum retroperitoneal paraaortic celiac coeliac pelvic uterine
    myometrium myometrial endometrial ovary ovarian adnexa adnexae adnexal vagina douglas seminal periprostatic
    paravesical perirectal testis testicle testicular epididymis epididymides scrotum scrotal groin inguinal iliac
    femoral popliteal tibial peroneal saphenous saphenofemoral brachial radial ulnar basilic leg arm thigh calf limb
    extremity extremities hip knee ankle foot shoulder elbow wrist hand femur humerus tendon bone bony osseous
    skeleton skeletal marrow spinal lumbar sacrum disc disk intervertebral neural fetal foetal foetus embryo
    placental amniotic liquor umbilical peribronchial lingular appendiceal extraaxial cochlea trigeminal gestational
    yolk nuchal ctr""")

PARTS = vocabulary("""
    upper lower middle mid superior inferior anterior posterior medial lateral central peripheral proximal distal
    apical basal inner outer internal external deep superficial common main major great third fourth ascending
    descending transverse sagittal dorsal ventral fundal lobe lobar segment segmental pole interpolar quadrant zone
    apex apices base body bodies corpus tail fundus hemisphere convexity convexities cortex cortical subcortical
    corticomedullary periventricular matter grey gray white parenchyma parenchymal wall lumen lumina duct ductal
    gland glandular fibroglandular tissue soft skin subcutaneous fat muscle muscular musculature fossa fossae space
    cavity cavities canal foramen foramina magnum junction angle arch root trunk bulb bifurcation branch branches
    artery arteries arterial vein venous vessel vascular vasculature vena system tract tree structure organ viscera
    chamber compartment valve nerve cord joint plane region area level side sided midline capsule calyx calyces
    collecting cell circle vault horn sac stripe vesicle pouch cul axial intra extra pre para silhouette clock
    intrauterine lymph os vertex septum septa septal interlobular subsegmental subpleural loop column ligament
    fascia surface dome recess peduncle nucleus nuclei radiata centrum semiovale cave lamina perivascular""")

_PLAIN = vocabulary("""
    a an the this that these those it its they their there here which who whose where when while as at by for from
    in into of on onto to with within without over under through throughout along between among around about above
    below near per via and or nor but however although though yet also either neither any all each other others
    otherwise remaining remainder rest such than then so if since because due no not none nil is are was were be
    been being has have had having do does did can cannot could may might will would should must appear appeared
    appearing appearance seem look remain show shown showed showing demonstrate demonstrated demonstrating reveal
    revealed exhibit display seen noted observed detected identified visualized visualised visible found evident
    present appreciated depicted monitored encountered evaluated assessed examined imaged included including
    entering entered passing scanned considered measure measured measuring measurement approximately approx up far
    again grossly overall essentially entirely completely well clearly optimally adequately fully further very too
    significant significantly obvious definite gross evidence sign finding feature pathological pathologic size
    shape contour outline margin border caliber calibre calibration diameter dimension width height length thickness
    volume weight position location localization alignment configuration morphology architecture anatomy anatomical
    course distribution pattern texture echotexture echogenicity echo echopattern attenuation intensity aeration
    aerated ventilation pneumatized pneumatised differentiation capacity distance ratio index axis ap craniocaudal
    maximum maximal direction waveform velocity velocities psv edv peak systolic diastolic flow void compressibility
    compression augmentation phasicity respiratory composition background age aged patient limit range part portion
    section sectional cross field view window image imaging slice study studies exam examination scan evaluation
    assessment report technique protocol sequence series phase ct cta mri mr mra mrv ultrasound ultrasonography
    ultrasonographic sonography sonographic sonographically sonogram us usg doppler duplex color colour spectral
    grayscale greyscale radiograph xray mammogram mammography tomography computed magnetic resonance angiography
    angiogram coronal multiplanar weighted flair dwi adc swi contrast noncontrast unenhanced non enhanced
    intravenous iv gadolinium material agent targeted complete limited routine screening diagnostic transabdominal
    transvaginal obstetric prior previous current comparison compared dated date today time mm cm ml cc g kg x bpm s
    sec o millimeter centimeter week day month year rate beat minute normal normally unremarkable natural preserved
    maintained intact patent clear open negative smooth regular homogeneous homogenous symmetric symmetrical uniform
    appropriate adequate expected physiological physiologic satisfactory usual good antegrade anterograde phasic
    triphasic hepatopetal compressible spontaneous anteverted anteflexed cephalic presentation lie longitudinal
    single singleton live viable pregnancy gestation estimated biometry bpd hc ac fl crl efw afi edd biparietal
    circumference crown rump activity movement motion bi rads birads category acr csf wnl nad de closed
    pathologically together addition number structural structurally inspection review staining radiological
    radiologically distinguished distinguishable discernible traced passage located sized according end form t
    filled growth percentile centile th st nd rd""")

_OPEN = vocabulary("""
    fluid air gas blood node density densities signal enhancement enhance enhancing diffusion perfusion uptake
    vascularity change changed difference interval new newly old acute subacute chronic stable unchanged small large
    tiny mild mildly moderate moderately severe severely minimal minimally slight slightly marked markedly trace few
    several multiple numerous some one two three four five more less most larger smaller largest wider greater high
    low focal diffuse scattered patchy extensive subtle solid simple complex benign oval round linear parallel
    circumscribed defined anechoic likely unlikely possible possibly probable probably suspicious suspected suggest
    suggestive suggesting consistent compatible keeping represent representing favor favour exclude excluded rule
    ruled out except apart aside besides only now still longer absent absence known associated adjacent surrounding
    underlying secondary related extending extend containing contain causing involving recommend recommended advised
    suggested follow correlation correlate clinical clinically laboratory history biopsy treatment control term
    after before during following post status performed obtained free effect type grade nonspecific specific
    incidental additional process disease please see addendum result resolved resolution active filling occupying
    ground glass follicle shadowing acoustic fatty variant early late total partial partially first second case we i
    you need needed cause caused work made given like short long millimetric described especially reaching thought
    evaluate involvement accompanying positive presence amount lack primary place band suboptimal artifact artefact""")

_FINDING_WORDS = vocabulary("""
    mass masses cyst cystic stone bleed bleeding clot shift scar scarring plaque sludge polyp focus foci loss lost
    tear gap leak stent graft shunt drain tube line clip coil wire mesh port screw plate bulla bullae bleb pus wide
    widened thin thinned thinning thick narrow coarse bulky dense empty dvt sah sdh edh ich ivh avm pe copd lap ca
    tumor tumour cancer breech twin twins previa praevia demise stroke injury trauma ascites goiter goitre lacune
    lacunes lacunar debris varix varices reflux spur bulge bulging defect pathology pathologies disease iud fibroid
    fibroids gliosis gliotic kink web surgery operated operation resected removed foreign""")
_FINDING_STEMS = re.compile(
    r"""abnormal|abscess|abrupt|aneurysm|anomal|atelecta|atroph|athero|blunt|calcif|microcalc|calcul(?:us|i$)|cardiomeg
    |catheter|cavita|cavernoma|cirrho|collaps|collection|compressed|congest|consolidat|contusi|decreas|deform|degenerat
    |dehisc|demyelin|destruct|deviat|dilat|diminish|dislocat|displac|dissect|distend|distens|distort|divertic|effac
    |effusion|elevat|embol|emphysem|encephalomal|engorg|enlarg|erosi|expans|extravas|fibro(?!gland)|fistul|fractur
    |gallstone|h[ae]{1,2}mat|h[ae]{1,2}morrh|microh[ae]|microbleed|h[ae]{1,2}mo(?:sid|thor|peri)|herni|heterogen|hydro
    |hyper|hypo(?!phar|thal|phys|chond)|echogenic$|implant|increas|infarct|infect|infiltrat|inflam|inhomog|invasi|invad
    |irregular|isch[ae]{1,2}m|lacerat|lesion|lucen|lytic|malform|malignan|metasta|narrow|necro|neoplas|nodul|micronod
    |multinod|obliterat|obscur|obstruct|occlu|o?edem|opaci|osteophyt|pacemaker|perforat|pneumo|post-?op|postsurg|promin
    |prosthe|protru|recurren|reduc|residu|restrict|retract|revers|ruptur|sclero|sequel|shrunk|spicul|steno|strand
    |strictur|sublux|surgic|sutur|swell|swollen|thicken|thromb|torsion|tortuo|tumou?r|ulcer|asymmetr|incompeten
    |insufficien|noncompress|incompress|retrograde|monophasic|hepatofugal|oligo|polyhyd|ectop|ectat|coarsen|steato
    |shift|subdural|epidural|extradural|lobulat|mosaic|reticul|honeycomb|hardware|device|retained|retention""",
    re.VERBOSE,
)
_FINDING_ENDINGS = re.compile(
    r"(?:omas?|omata|itis|osis|oses|iasis|pathy|pathies|megaly|ectasia|ectasis|ectomy|otomy|ostomy|plasty|plasia"
    r"|malacia|co?eles?|trophy|listhesis|genesis|rrhages?)$"
)
_NOT_FINDINGS = vocabulary("diagnosis diagnoses prognosis calculated")

# Frequent in the languages that share English's letters and its "no" and "normal", and no word or usual
# abbreviation of an English report.
FOREIGN = vocabulary("""
    el los las del con sin hay una por que y en es le les des du et est sont avec sans pas une dans aucune der das
    und ist sind mit ohne kein keine nicht ein eine di che della nella il sono senza nao não sem em uma het een geen
    zijn och ingen ikke ve bir ile yok izlenmedi bez nie jest derecho derecha izquierdo izquierda gauche droit
    droite rechts links destro destra sinistro sinistra direito direita esquerdo esquerda estudio examen esame exame
    normale normales normais normaal befund""")

_WORD = re.compile(r"[^\W\d_]+|\d+(?:\.\d+)?")


@lru_cache(maxsize=1024)  # one text is asked about many times in a row
def words_of(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.lower()))


@lru_cache(maxsize=65536)
def kind_of(word: str) -> Kind:
    if word[0].isdigit():
        return Kind.NUMBER
    if word in SIDES:
        return Kind.SIDE
    if word in _FINDING_WORDS:
        return Kind.FINDING
    for form in (word, word.removesuffix("s"), word.removesuffix("es")):
        for words, kind in ((ORGANS, Kind.ORGAN), (PARTS, Kind.PART), (_PLAIN, Kind.PLAIN), (_OPEN, Kind.OPEN)):
            if form in words:
                return kind
    if word in _NOT_FINDINGS:
        return Kind.OPEN
    if _FINDING_STEMS.match(word) or _FINDING_ENDINGS.search(word) or word.removesuffix("s") in _FINDING_WORDS:
        return Kind.FINDING
    return Kind.UNKNOWN


@lru_cache(maxsize=1024)
def kinds_of(text: str) -> frozenset[Kind]:
    return frozenset(map(kind_of, words_of(text)))


_SIDE_LETTER = re.compile(r"(?<![\w/-])([LR])(?=[.)]? [A-Za-z]{2}|$)|\b([LR])(?:[UML]L|ICA|MCA)\b")


@lru_cache(maxsize=1024)
def sides_of(text: str) -> frozenset[str]:
    """Those that `text` names of "left", "right" and "both"."""
    letters = _SIDE_LETTER.findall(text) if "L" in text or "R" in text else []
    sides = [SIDES[word] for word in SIDES.keys() & words_of(text)]
    return frozenset(sides + ["left" if "L" in match else "right" for match in letters])


def pattern(text: str) -> re.Pattern[str]:
    """Whole-word alternatives, for lower-case text. Line breaks in `text` are layout, and spaces are literal."""
    return re.compile(r"\b(?:" + re.sub(r"\n *", "", text) + r")(?![a-z])")


SITE = frozenset({Kind.SIDE, Kind.ORGAN, Kind.PART})
NEUTRAL = SITE | {Kind.PLAIN, Kind.NUMBER}
# Findings that lie within whichever organ is under discussion.
FOCAL = pattern(r"cysts?|nodules?|mass|lesions?|stones?|calcul(?:us|i)|hydroneph\w+|plaque|stenosis|thrombus|focus")
SIZE = re.compile(r"\d ?(?:mm|cm|ml|cc|millimet|centimet)")
